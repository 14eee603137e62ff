//! Moving a command's data: a pointer is resolved once into segments, and then streamed.

mod prp;
mod segments;
mod sgl;

use nvmelab_drive::error::{Result, require, require_field};
use nvmelab_drive::{Access, BufferKind, Buffers};
use nvmelab_media::finish_copies;
use nvmelab_spec::command::PointerKind;
use nvmelab_spec::{Command, PAGE_SIZE, Status};

use self::segments::Segments;
use crate::cmb::{Overlay, Window};
use crate::host::{Host, Unreachable};

/// The segments of a command's data and of its metadata.
pub type Scratch = [Segments; 2];

/// The buffers of the command in hand.
pub struct Transfer<'a> {
    pub host: &'a dyn Host,
    pub page_size: usize,
    /// See [`crate::cmb::Cmb::restricted`].
    pub restricted_cmb: Option<Window>,
    pub scratch: &'a mut Scratch,
    /// If the host truncates its memory, only the thread that touches it first gets a fault. So
    /// beside other threads, each copy is followed by a look at whether the memory is still there.
    /// Each is also finished before its blocks are unlocked.
    pub beside_threads: bool,
}

impl Transfer<'_> {
    #[inline(always)]
    fn resolve(
        &mut self,
        kind: BufferKind,
        command: &Command,
        length: usize,
        access: Access,
    ) -> Result<()> {
        let (host, segments) = (self.host, &mut self.scratch[kind as usize]);
        segments.clear();
        match (kind, PointerKind(command.flags.psdt())) {
            _ if length == 0 => {}
            (BufferKind::Metadata, _) => self.resolve_metadata(command, length, access)?,
            (_, PointerKind::Prp) => {
                prp::resolve(host, command.dptr, length, self.page_size, segments)?
            }
            _ => {
                let (first, too_short) =
                    (zerocopy::transmute!(command.dptr), Status::DataSglLengthInvalid);
                sgl::resolve(host, first, length, access, too_short, segments)?;
            }
        }
        Ok(())
    }

    /// No list may be in this buffer, and a command's data and metadata are all in it or all outside
    /// it (Base §8.2.1). A command opens its data first.
    #[cold]
    fn resolve_beside(
        &mut self,
        cmb: Window,
        kind: BufferKind,
        command: &Command,
        length: usize,
        access: Access,
    ) -> Result<()> {
        let host = Overlay::new(self.host, cmb);
        let outcome = Transfer { host: &host, scratch: self.scratch, ..*self }
            .resolve(kind, command, length, access);
        require(!host.was_used.get(), Status::InvalidUseOfCmb, "a list is in the CMB")?;
        outcome?;
        cmb.require_one_side(self.scratch[..=kind as usize].iter().flat_map(Segments::extents))
    }

    /// Base §4.1.1.
    fn resolve_metadata(&mut self, command: &Command, length: usize, access: Access) -> Result<()> {
        let (segments, address) = (&mut self.scratch[BufferKind::Metadata as usize], command.mptr);
        let kind = PointerKind(command.flags.psdt());
        if kind == PointerKind::SglWithMetadataSgl {
            require_field(address.is_multiple_of(8), "the metadata SGL is not qword aligned")?;
            let (first, too_short) =
                (self.host.read_value(address)?, Status::MetadataSglLengthInvalid);
            return sgl::resolve(self.host, first, length, access, too_short, segments);
        }
        let is_aligned = kind == PointerKind::Sgl || address.is_multiple_of(4);
        require_field(is_aligned, "MPTR is not dword aligned")
            .map(|()| segments.push(address, length))
    }

    /// Takes a buffer's next bytes, calling `copy` with each piece's address and place in them.
    #[inline(always)]
    fn advance(
        &mut self,
        (kind, length, access): (BufferKind, usize, Access),
        mut copy: impl FnMut(
            &dyn Host,
            u64,
            std::ops::Range<usize>,
        ) -> std::result::Result<(), Unreachable>,
    ) -> Result<()> {
        let (host, beside_threads) = (self.host, self.beside_threads);
        self.scratch[kind as usize].advance(
            length,
            #[inline(always)]
            |address, part| {
                copy(host, address, part.clone())?;
                if beside_threads { host.check(address, part.len(), access) } else { Ok(()) }
            },
        )
    }
}

impl Buffers for Transfer<'_> {
    #[inline]
    fn open(
        &mut self,
        kind: BufferKind,
        command: &Command,
        length: usize,
        access: Access,
    ) -> Result<()> {
        match self.restricted_cmb {
            None => self.resolve(kind, command, length, access)?,
            Some(cmb) => self.resolve_beside(cmb, kind, command, length, access)?,
        }
        if access == Access::Read {
            self.scratch[kind as usize].check(self.host, access)
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn send(&mut self, kind: BufferKind, bytes: &[u8]) -> Result<()> {
        self.advance((kind, bytes.len(), Access::Write), |host, at, part| {
            host.write(at, &bytes[part])
        })
    }

    #[inline(always)]
    fn receive(&mut self, kind: BufferKind, into: &mut [u8]) -> Result<()> {
        self.advance((kind, into.len(), Access::Read), |host, at, part| {
            host.read(at, &mut into[part])
        })
    }

    #[inline(always)]
    fn store(&mut self, place: &mut [u8]) -> Result<()> {
        if place.len() < PAGE_SIZE {
            return self.receive(BufferKind::Data, place);
        }
        let wanted = (BufferKind::Data, place.len(), Access::Read);
        let outcome = self.advance(wanted, |host, at, part| host.stream(at, &mut place[part]));
        if self.beside_threads {
            finish_copies();
        }
        outcome
    }

    fn flip(&mut self, kind: BufferKind, offset: u64, bits: u8) -> Result<()> {
        self.scratch[kind as usize].flip(self.host, offset, bits)
    }
}
