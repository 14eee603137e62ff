//! The controller's view of the machine that it is plugged into.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use nvmelab_drive::Access;
use nvmelab_drive::error::Failure;
use nvmelab_media::{Hint, start_copy_to_store, take_truncation};
use nvmelab_spec::{Completion, Status};
use vm_memory::{Bytes, VolatileMemory, VolatileSlice};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A sign that the host is set up wrongly, which only the transport can explain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// A queue at this address cannot be reached, so the controller has failed.
    QueueUnreachable(u64),
    /// The first admin command was 64 zero bytes, as if its memory were a private copy.
    BlankCommand,
    /// The host has rung for its first command while Bus Master Enable is clear.
    NotBusMaster,
}

pub trait Host {
    /// The memory from `address` to the end of its contiguous region, which is never empty.
    fn memory(&self, address: u64, access: Access) -> Option<VolatileSlice<'_>>;

    /// The page of doorbell registers, which the host may store to at any time.
    fn doorbells(&self) -> VolatileSlice<'_>;

    /// The Controller Memory Buffer, which the host may store to at any time. It is empty if there is none.
    fn cmb(&self) -> VolatileSlice<'_>;

    /// Clears a part of the Controller Memory Buffer.
    fn erase_cmb(&self, range: Range<usize>);

    /// Returns false if the host has no route for the vector yet.
    fn interrupt(&self, vector: u16) -> bool;

    fn report(&self, trouble: Trouble);

    /// Without this, one thread serves every queue.
    fn shared(&self) -> Option<&dyn SharedHost> {
        None
    }
}

/// The part of a [`Host`] that any thread can use.
pub trait SharedHost: Sync {
    fn memory(&self, address: u64, access: Access) -> Option<VolatileSlice<'_>>;

    fn doorbells(&self) -> VolatileSlice<'_>;

    fn cmb(&self) -> VolatileSlice<'_>;
}

/// An address at which the host has no memory that allows the access.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unreachable(pub u64);

impl From<Unreachable> for Failure {
    fn from(_: Unreachable) -> Self {
        Self::new(Status::DataTransferError, "the host has no memory at an address it gave")
    }
}

/// Follows each access. If the host had truncated that memory, the access has gone to scratch pages.
#[inline]
fn intact(address: u64) -> Result<(), Unreachable> {
    if take_truncation() { Err(Unreachable(address)) } else { Ok(()) }
}

impl dyn Host + '_ {
    /// Calls `visit` with each contiguous piece of a range, and the piece's offset in the range.
    #[inline]
    fn pieces(
        &self,
        address: u64,
        length: usize,
        access: Access,
        mut visit: impl FnMut(VolatileSlice<'_>, usize),
    ) -> Result<(), Unreachable> {
        let mut done = 0;
        while done < length {
            let at = address.checked_add(done as u64).ok_or(Unreachable(address))?;
            let region = self.memory(at, access).ok_or(Unreachable(at))?;
            let count = region.len().min(length - done);
            visit(region.subslice(0, count).map_err(|_| Unreachable(at))?, done);
            intact(at)?;
            done += count;
        }
        Ok(())
    }

    pub(crate) fn check(
        &self,
        address: u64,
        length: usize,
        access: Access,
    ) -> Result<(), Unreachable> {
        self.pieces(address, length, access, |piece, _| {
            // Truncation takes the end first, and shows only when that is touched.
            if access == Access::Read {
                let _ = piece.get_ref::<u8>(piece.len() - 1).map(|last| last.load());
            }
        })
    }

    #[inline]
    pub(crate) fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Unreachable> {
        self.pieces(address, into.len(), Access::Read, |piece, at| {
            piece.copy_to(&mut into[at..]);
        })
    }

    /// Reads into memory that is not in the caches and will not be needed soon.
    #[inline]
    pub(crate) fn stream(&self, address: u64, into: &mut [u8]) -> Result<(), Unreachable> {
        self.pieces(address, into.len(), Access::Read, |piece, at| {
            #[expect(unsafe_code)]
            // SAFETY: the piece is the host's memory, and is as long as the part that it fills.
            // The drive finishes the copies after each burst, and a worker's `Transfer` after each.
            unsafe {
                start_copy_to_store(piece.ptr_guard().as_ptr(), &mut into[at..][..piece.len()])
            };
        })
    }

    #[inline]
    pub(crate) fn write(&self, address: u64, from: &[u8]) -> Result<(), Unreachable> {
        self.pieces(address, from.len(), Access::Write, |piece, at| piece.copy_from(&from[at..]))
    }

    #[inline]
    pub(crate) fn read_value<T: FromBytes + IntoBytes + Immutable>(
        &self,
        address: u64,
    ) -> Result<T, Unreachable> {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes())?;
        Ok(value)
    }

    /// For prefetching as much of a range as the host has in one piece.
    #[inline]
    pub(crate) fn hint(&self, address: u64, length: usize, access: Access) -> Hint {
        self.memory(address, access).map_or_else(Hint::default, |memory| {
            Hint::at(memory.ptr_guard().as_ptr(), length.min(memory.len()))
        })
    }

    /// Loads an aligned dword, and with it all that the host stored earlier.
    pub(crate) fn load(&self, address: u64) -> Result<u32, Unreachable> {
        let memory = self.memory(address, Access::Read).ok_or(Unreachable(address))?;
        let value = memory.load(0, Ordering::Acquire).map_err(|_| Unreachable(address))?;
        intact(address).map(|()| value)
    }

    /// Stores a completion. Its phase tag shows the host the rest, and the command's data with it.
    #[inline(always)]
    pub(crate) fn publish(&self, address: u64, completion: Completion) -> Result<(), Unreachable> {
        let memory = self.memory(address, Access::Write).ok_or(Unreachable(address))?;
        let qwords: [u64; 2] = zerocopy::transmute!(completion);
        for (offset, qword) in [0, 8].into_iter().zip(qwords) {
            let place = memory.get_atomic_ref::<AtomicU64>(offset);
            place.map_err(|_| Unreachable(address))?.store(qword, Ordering::Release);
        }
        intact(address)
    }

    /// Stores an aligned dword, which the host sees only after all earlier stores.
    pub(crate) fn store(&self, address: u64, value: u32) -> Result<(), Unreachable> {
        let memory = self.memory(address, Access::Write).ok_or(Unreachable(address))?;
        let dword = memory.get_atomic_ref::<AtomicU32>(0).map_err(|_| Unreachable(address))?;
        dword.store(value, Ordering::Release);
        intact(address)
    }
}
