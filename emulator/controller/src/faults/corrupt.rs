//! Flipping bits in what a command has returned, or in what it has stored.

use std::ops::Range;

use nvmelab_config::{Part, RuleConfig, sends_data};
use nvmelab_media::{Blocks, DiskFault, Mark};
use nvmelab_spec::command::qword;

use super::rules::Subject;
use crate::error::Result;
use crate::host::Host;
use crate::index;
use crate::subsystem::Subsystem;
use crate::subsystem::blocks::layout::Layout;
use crate::subsystem::blocks::protection::Expected;
use crate::subsystem::files::command::FileCommand;
use crate::subsystem::files::span;
use crate::subsystem::meter::Work;
use crate::subsystem::namespace::Contents;
use crate::transfer::Scratch;

#[derive(Clone)]
pub struct Corruption {
    part: Part,
    blocks: Option<Range<u64>>,
    offset: Option<u64>,
    /// Chooses the byte if there is no offset.
    draw: u64,
    flip: u8,
}

/// The part of a range that a rule names, or all of it if there is none.
fn narrowed(whole: &Range<u64>, named: Option<Range<u64>>) -> Range<u64> {
    let named = named.map(|named| named.start.max(whole.start)..named.end.min(whole.end));
    named.filter(|named| !named.is_empty()).unwrap_or(whole.clone())
}

impl Corruption {
    pub fn of(rule: &RuleConfig, random: &mut fastrand::Rng) -> Option<Self> {
        Some(Self {
            part: rule.corrupt?,
            blocks: rule.lba.clone().map(|lba| lba.0),
            offset: rule.offset,
            draw: random.u64(..),
            flip: rule.flip.unwrap_or_else(|| 1 << random.u8(..8)),
        })
    }

    /// One of so many bytes, unless they end before the offset.
    fn byte_of(&self, length: u64) -> Option<u64> {
        self.offset.or(self.draw.checked_rem(length)).filter(|byte| *byte < length)
    }

    /// One of some bytes, among those that are `named` if any are.
    fn byte_in(&self, bytes: &Range<u64>, named: Option<Range<u64>>) -> Option<u64> {
        let bytes = narrowed(bytes, named);
        Some(bytes.start + self.byte_of(bytes.end - bytes.start)?)
    }

    /// One of some blocks, and a byte of its data or of its metadata.
    fn place_in(&self, layout: &Layout, blocks: &Range<u64>) -> Option<(u64, usize)> {
        let blocks = narrowed(blocks, self.blocks.clone());
        let field = match self.part {
            Part::Data => 0..layout.block_size,
            Part::Metadata => 0..layout.metadata_size,
            part => layout.protection?.field(part),
        };
        let size = field.len() as u64;
        let byte = self.byte_of((blocks.end - blocks.start) * size)?;
        Some((blocks.start + byte / size, field.start + index(byte % size)))
    }

    /// Follows a command that has succeeded. If it has no such byte, nothing changes.
    pub fn apply(
        &self,
        subsystem: &mut Subsystem,
        host: &dyn Host,
        scratch: &Scratch,
        Subject { controller, sqid, command, .. }: Subject<'_>,
    ) -> Result<()> {
        let returned = sends_data(command.opcode);
        let work = if returned { Work::Read } else { Work::Write };
        let touches = subsystem.meter.touches.iter().filter(|touch| touch.work == work);
        let touched: Vec<_> = touches.map(|touch| touch.bytes.clone()).collect();
        let length = touched.iter().map(|bytes| bytes.end - bytes.start).sum();
        let in_data =
            |at: Option<u64>| at.map_or(Ok(()), |at| scratch.data.flip(host, at, self.flip));
        let namespace =
            subsystem.namespaces.active(controller, command.nsid).ok().filter(|_| sqid != 0);
        match (namespace.map(|namespace| &mut namespace.contents), touched.first()) {
            (Some(Contents::Blocks(namespace)), Some(bytes)) => {
                let (layout, store) = (&namespace.layout, &mut namespace.store);
                let size = layout.block_size as u64;
                let blocks = bytes.start / size..bytes.end / size;
                let Some((lba, byte)) = self.place_in(layout, &blocks) else { return Ok(()) };
                if returned {
                    let nth = lba - blocks.start;
                    let moved = layout.metadata_moved(&Expected::of(command)) as u64;
                    let (byte, stride) = (byte as u64, size + moved * u64::from(layout.extended));
                    return match self.part {
                        Part::Data => in_data(Some(nth * stride + byte)),
                        _ if moved == 0 => Ok(()),
                        _ if layout.extended => in_data(Some(nth * stride + size + byte)),
                        _ => scratch.metadata.flip(host, nth * moved + byte, self.flip),
                    };
                }
                if store.find(lba..lba + 1, Mark::Written, true).is_some() {
                    store.write(lba..lba + 1, |Blocks { data, metadata }| {
                        (if self.part == Part::Data { data } else { metadata })[byte] ^= self.flip;
                        Ok::<_, DiskFault>(())
                    })?;
                }
                Ok(())
            }
            (Some(Contents::Files(files)), Some(bytes)) if self.part == Part::Data => {
                let named = self.blocks.as_ref().map(span);
                let Some(at) = self.byte_in(bytes, named) else { return Ok(()) };
                if returned {
                    return in_data(Some(at - bytes.start));
                }
                Ok(files.flip(FileCommand::from(command).handle, at, self.flip)?)
            }
            (Some(Contents::Files(_)), _) => Ok(()),
            (Some(Contents::Pairs(_)), Some(_)) if returned => in_data(self.byte_of(length)),
            _ if returned => in_data(self.byte_of(scratch.length as u64)),
            (Some(Contents::Pairs(pairs)), Some(_)) => {
                let place = self
                    .byte_of(length)
                    .and_then(|nth| touched.into_iter().flatten().nth(index(nth)));
                Ok(place.map_or(Ok(()), |place| pairs.store.flip(place, self.flip))?)
            }
            (Some(Contents::Memory(memory)), _) => {
                let start = qword(command.cdw10, command.cdw11);
                let length = match nvmelab_spec::compute::MemoryOpcode(command.opcode) {
                    nvmelab_spec::compute::MemoryOpcode::MemoryCopy => {
                        qword(command.cdw2, command.cdw3)
                    }
                    _ => command.cdw12.into(),
                };
                let place = self.byte_of(length).and_then(|nth| start.checked_add(nth));
                if let Some(byte) = place.and_then(|at| memory.bytes_mut().get_mut(index(at))) {
                    *byte ^= self.flip;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
