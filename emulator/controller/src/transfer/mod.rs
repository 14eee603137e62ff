//! Moving a command's data: a pointer is resolved once into segments, and then streamed.

mod buffer;
mod prp;
mod sgl;

use nvmelab_media::Blocks;
use nvmelab_spec::command::PointerKind;
use nvmelab_spec::{Command, Status};

pub use self::buffer::Buffer;
use self::buffer::Segments;
use crate::error::{Result, require_field};
use crate::host::{Access, Host};

#[derive(Clone, Copy)]
pub struct Limits {
    pub page_size: usize,
    pub max_transfer: usize,
}

/// Segment lists that keep their capacity from one command to the next.
#[derive(Default)]
pub struct Scratch {
    pub data: Segments,
    pub metadata: Segments,
    /// Of the last data buffer.
    pub length: usize,
}

/// A command, with the means to reach its buffers.
pub struct Request<'a> {
    pub host: &'a dyn Host,
    pub sqid: u16,
    pub command: &'a Command,
    limits: Limits,
    scratch: &'a mut Scratch,
}

impl<'a> Request<'a> {
    pub fn new(
        host: &'a dyn Host,
        sqid: u16,
        command: &'a Command,
        limits: Limits,
        scratch: &'a mut Scratch,
    ) -> Self {
        Self { host, sqid, command, limits, scratch }
    }

    /// Resolves the data pointer for a transfer of `length` bytes.
    ///
    /// Memory to be read is checked here, so that a bad pointer cannot leave half a write behind.
    #[inline(always)]
    pub fn data(&mut self, length: usize, access: Access) -> Result<Buffer<'_>> {
        self.resolve_data(length, access)?;
        Buffer::new(self.host, &self.scratch.data, access)
    }

    /// Resolves the metadata pointer too (Base §4.1.1).
    #[inline]
    pub fn data_and_metadata(
        &mut self,
        length: usize,
        metadata: usize,
        access: Access,
    ) -> Result<Blocks<Buffer<'_>>> {
        self.resolve_data(length, access)?;
        let (segments, address) = (&mut self.scratch.metadata, self.command.mptr);
        segments.clear();
        match PointerKind(self.command.flags.psdt()) {
            PointerKind::SglWithMetadataSgl => {
                require_field(address.is_multiple_of(8), "the metadata SGL is not qword aligned")?;
                let (first, too_short) =
                    (self.host.read_value(address)?, Status::MetadataSglLengthInvalid);
                sgl::resolve(self.host, first, metadata, access, too_short, segments)?;
            }
            kind => {
                require_field(
                    kind == PointerKind::Sgl || address.is_multiple_of(4),
                    "MPTR is not dword aligned",
                )?;
                segments.push(address, metadata);
            }
        }
        let buffer = |segments| Buffer::new(self.host, segments, access);
        Ok(Blocks { data: buffer(&self.scratch.data)?, metadata: buffer(&self.scratch.metadata)? })
    }

    /// Fails unless the host still has the memory of the buffers that were last resolved.
    pub fn check_buffers(&self, access: Access) -> Result<()> {
        self.scratch.data.check(self.host, access)?;
        self.scratch.metadata.check(self.host, access)
    }

    #[inline(always)]
    fn resolve_data(&mut self, length: usize, access: Access) -> Result<()> {
        require_field(length <= self.limits.max_transfer, "the transfer is larger than MDTS")?;
        self.scratch.length = length;
        let (segments, dptr) = (&mut self.scratch.data, self.command.dptr);
        segments.clear();
        if length == 0 {
            Ok(())
        } else if PointerKind(self.command.flags.psdt()) == PointerKind::Prp {
            prp::resolve(self.host, dptr, length, self.limits.page_size, segments)
        } else {
            sgl::resolve(
                self.host,
                zerocopy::transmute!(dptr),
                length,
                access,
                Status::DataSglLengthInvalid,
                segments,
            )
        }
    }

    /// Sends `length` bytes: the start of `contents`, and zeroes where that is too short.
    pub fn send_padded(&mut self, contents: &[u8], length: usize) -> Result<()> {
        self.data(length, Access::Write)?.send_padded(contents, length)
    }

    /// Sends as much of `contents` as fits in `length` bytes, and no more. The host has laid out its
    /// buffer for all of them, which decides whether PRP2 is a page or a list.
    pub fn send_at_most(&mut self, contents: &[u8], length: usize) -> Result<()> {
        self.data(length, Access::Write)?.send(&contents[..contents.len().min(length)])
    }

    /// Fills `into` from the data buffer.
    pub fn receive(&mut self, into: &mut [u8]) -> Result<()> {
        self.data(into.len(), Access::Read)?.receive(into)
    }
}
