//! Someone else's file, read through a mapping once that has come to pay.

#![expect(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use memmap2::{Advice, Mmap, MmapOptions};

use crate::bus_error::Watch;
use crate::index;

/// A file is mapped after so many reads by system call.
const READS_BEFORE_MAPPING: u32 = 64;

struct Mapping {
    // Declared first, so that the watch ends before the mapping does.
    watch: Watch,
    bytes: Mmap,
    /// A mapping does not show that a file has shrunk. This is how much of it may be read here,
    /// and the batch of reads for which that was looked up.
    size: Option<(u64, u32)>,
    /// There, reading a hole through a mapping would fill it.
    on_tmpfs: bool,
}

#[derive(Default)]
pub struct MappedFile {
    mapping: Option<Mapping>,
    unmapped_reads: u32,
}

impl Mapping {
    fn new(file: &File) -> io::Result<Self> {
        let length = index(file.metadata()?.len()).next_power_of_two();
        // SAFETY: the bytes are only copied, so another's change to them is at worst a torn read.
        let bytes = unsafe { MmapOptions::new().len(length).map(file) }?;
        let _ = bytes.advise(Advice::DontDump);
        let Range { start, end } = bytes.as_ptr_range();
        // SAFETY: a mapping that has faulted is dropped.
        let watch = unsafe { Watch::new(start.addr()..end.addr(), false) }?;
        let on_tmpfs = rustix::fs::fstatfs(file)?.f_type == libc::TMPFS_MAGIC;
        Ok(Self { watch, bytes, size: None, on_tmpfs })
    }

    #[inline]
    fn get(&mut self, file: &File, range: &Range<u64>, batch: u32) -> Option<&[u8]> {
        if self.size.is_none_or(|(_, known)| known != batch) {
            let found = rustix::fs::fstat(file).ok()?;
            let is_usable = !self.on_tmpfs || found.st_blocks * 512 >= found.st_size;
            self.size = Some((if is_usable { found.st_size.cast_unsigned() } else { 0 }, batch));
        }
        self.size.filter(|(size, _)| range.end <= *size)?;
        self.bytes.get(index(range.start)..index(range.end))
    }
}

impl MappedFile {
    /// Shows `visit` what `file` has of a range, and returns what it made of that. After a fault
    /// in the mapping, it is shown the bytes again. Reads of one batch go by one size of the file.
    #[inline]
    pub fn read<T>(
        &mut self,
        file: &File,
        (range, batch): (Range<u64>, u32),
        scratch: &mut Vec<u8>,
        mut visit: impl FnMut(&[u8]) -> T,
    ) -> io::Result<T> {
        if let Some(mapping) = &mut self.mapping
            && let Some(seen) = mapping.get(file, &range, batch).map(&mut visit)
        {
            if !mapping.watch.take_fault() {
                return Ok(seen);
            }
            self.mapping = None;
        }
        scratch.resize(index(range.end - range.start), 0);
        let count = file.read_at(scratch, range.start)?;
        let is_mapped = |it: &Mapping| range.start + count as u64 <= it.bytes.len() as u64;
        if count > 0 && !self.mapping.as_ref().is_some_and(is_mapped) {
            self.unmapped_reads = (self.unmapped_reads + 1) % READS_BEFORE_MAPPING;
            if self.unmapped_reads == 0 {
                self.mapping = Mapping::new(file).ok();
            }
        }
        Ok(visit(&scratch[..count]))
    }

    /// Where some bytes are mapped, only to prefetch them.
    #[inline]
    pub fn place_of(&self, range: &Range<u64>) -> Option<&[u8]> {
        self.mapping.as_ref()?.bytes.get(index(range.start)..index(range.end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapped_file_that_another_cuts_short_reads_short() -> io::Result<()> {
        let (file, mut mapped) = (tempfile::tempfile()?, MappedFile::default());
        file.write_all_at(&[7; 16384], 0)?;
        let mut read =
            |range, batch| mapped.read(&file, (range, batch), &mut Vec::new(), <[u8]>::to_vec);
        for _ in 0..=READS_BEFORE_MAPPING {
            assert_eq!(read(9000..9002, 1)?, [7, 7]);
        }

        file.set_len(16000)?;
        assert_eq!(read(15999..16001, 2)?, [7]);
        file.set_len(4000)?;
        assert_eq!(read(3999..9000, 2)?, [7]);

        assert!(mapped.mapping.is_none(), "the mapping has faulted");
        Ok(())
    }
}
