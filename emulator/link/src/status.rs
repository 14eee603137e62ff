//! What a command's status means to a program that did not make the command itself.

use nvmelab_spec::Status;
use rustix::io::Errno;

/// What Linux tells a reader or writer of a block device.
pub fn errno_of(status: Status) -> Errno {
    match status {
        Status::InvalidOpcode | Status::InvalidField | Status::InvalidNamespace => Errno::OPNOTSUPP,
        Status::LbaOutOfRange | Status::NamespaceNotReady | Status::CommandInterrupted => {
            Errno::REMOTEIO
        }
        Status::CapacityExceeded => Errno::NOSPC,
        Status::WriteFault
        | Status::UnrecoveredReadError
        | Status::DeallocatedBlock
        | Status::AccessDenied
        | Status::ReadOnlyRange
        | Status::CompareFailure => Errno::NODATA,
        Status::GuardCheckError
        | Status::ApplicationTagCheckError
        | Status::ReferenceTagCheckError
        | Status::InvalidProtectionInformation => Errno::ILSEQ,
        Status::ReservationConflict => Errno::BADE,
        Status::TooManyActiveZones => Errno::OVERFLOW,
        Status::TooManyOpenZones => Errno::TOOMANYREFS,
        _ => Errno::IO,
    }
}
