//! A sparse array of bytes, in memory or in files, that reads as zeroes until it is written.

#![expect(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::{Advice, MmapMut, MmapOptions, UncheckedAdvice};
use rustix::fs::SeekFrom;
use rustix::mm::{MapFlags, ProtFlags};

use crate::bus_error::Watch;
use crate::{DiskFault, index};

/// Starts fetching some bytes from memory, so that whatever reads them next waits less.
#[inline]
pub fn prefetch(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for line in bytes.chunks(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has the instruction, and it changes nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) };
    }
}

pub const HUGE_PAGE: usize = 2 << 20;
/// The most that one file holds; ext4 allows a little under twice this.
pub const PART: usize = 8 << 40;

struct Backing {
    parts: Vec<File>,
    watch: Watch,
    /// Whether the user has been told of a fault.
    reported: bool,
    /// The file is someone else's, and is mapped over so many bytes with these rights.
    borrowed: Option<(usize, ProtFlags)>,
}

pub struct Region {
    // Declared first, so that the watch ends before the mapping does.
    backing: Option<Backing>,
    mapping: MmapMut,
    /// The part of the mapping in use, which starts on a huge page.
    used: Range<usize>,
}

/// The sizes of the files that hold so many bytes.
pub fn part_sizes(bytes: usize) -> impl Iterator<Item = usize> {
    (0..bytes).step_by(PART).map(move |start| PART.min(bytes - start))
}

impl Region {
    /// Where each of some sections ends, if each is padded to whole huge pages.
    pub(crate) fn sections<const N: usize>(sizes: [usize; N]) -> [usize; N] {
        let mut at = 0;
        sizes.map(|bytes| {
            at += bytes.next_multiple_of(HUGE_PAGE);
            at
        })
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        self.backing.is_none()
    }

    pub fn anonymous(bytes: usize) -> io::Result<Self> {
        let length = bytes.next_multiple_of(HUGE_PAGE) + HUGE_PAGE;
        let mapping = MmapOptions::new().len(length).no_reserve_swap().map_anon()?;
        // One small write must not cost a huge page. A kernel without them refuses the advice.
        let _ = mapping.advise(Advice::NoHugePage);
        let _ = mapping.advise(Advice::DontDump);
        let start = mapping.as_ptr().align_offset(HUGE_PAGE);
        Ok(Self { backing: None, mapping, used: start..start + bytes })
    }

    /// Maps files of the sizes that [`part_sizes`] gives, which no one else may change.
    pub fn in_files(bytes: usize, parts: Vec<File>) -> io::Result<Self> {
        Self::backed(bytes, parts, None)
    }

    /// Maps an ordinary file over the first `span` bytes, which fault where they pass its end.
    pub(crate) fn borrowing(
        bytes: usize,
        file: File,
        span: usize,
        writable: bool,
    ) -> io::Result<Self> {
        let rights = if writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        Self::backed(bytes, vec![file], Some((span, rights)))
    }

    fn backed(
        bytes: usize,
        parts: Vec<File>,
        borrowed: Option<(usize, ProtFlags)>,
    ) -> io::Result<Self> {
        let mut region = Self::anonymous(bytes)?;
        let addresses = region.bytes().as_ptr_range();
        // SAFETY: the region owns this memory, and `settle` discards what a fault has spoilt.
        let watch = unsafe { Watch::new(addresses.start.addr()..addresses.end.addr(), false) }?;
        region.backing = Some(Backing { parts, watch, reported: false, borrowed });
        region.map_files()?;
        Ok(region)
    }

    fn map_files(&mut self) -> io::Result<()> {
        let Some(Backing { parts, borrowed, .. }) = &self.backing else { return Ok(()) };
        let (span, rights) =
            borrowed.unwrap_or((self.used.len(), ProtFlags::READ | ProtFlags::WRITE));
        for (place, file) in self.mapping[self.used.clone()][..span].chunks_mut(PART).zip(parts) {
            let flags = MapFlags::SHARED | MapFlags::FIXED;
            // SAFETY: this replaces part of our own mapping, to which there is no other reference.
            unsafe {
                rustix::mm::mmap(place.as_mut_ptr().cast(), place.len(), rights, flags, file, 0)
            }?;
        }
        // Reading ahead would make large folios, and then one small write would fill a whole one.
        if self.is_borrowed() { Ok(()) } else { self.mapping.advise(Advice::Random) }
    }

    fn is_borrowed(&self) -> bool {
        self.backing.as_ref().is_some_and(|backing| backing.borrowed.is_some())
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.mapping[self.used.clone()]
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.mapping[self.used.clone()]
    }

    /// Says whether the accesses since the last call all reached the files.
    #[inline]
    pub fn settle(&mut self) -> Result<(), DiskFault> {
        match &self.backing {
            Some(backing) if backing.watch.take_fault() => Err(self.recover()),
            _ => Ok(()),
        }
    }

    #[cold]
    fn recover(&mut self) -> DiskFault {
        if self
            .backing
            .as_mut()
            .is_some_and(|backing| !std::mem::replace(&mut backing.reported, true))
        {
            let whose = if self.is_borrowed() { "a served file's" } else { "the image's" };
            log::error!("{whose} disk is full or failing; commands that need it get an error");
        }
        // Carrying on with scratch pages in place would acknowledge writes and then lose them.
        if let Err(error) = self.map_files() {
            log::error!("cannot map the image again: {error}");
            std::process::exit(1);
        }
        DiskFault
    }

    /// Gives back the whole pages in a range, which then read as zeroes, and returns their range.
    pub fn release(&mut self, range: Range<usize>) -> Range<usize> {
        let page = rustix::param::page_size();
        let whole = range.start.next_multiple_of(page)..range.end / page * page;
        let advice = if self.backing.is_some() {
            UncheckedAdvice::Remove
        } else {
            UncheckedAdvice::DontNeed
        };
        let ours = whole.end <= self.used.len() && !self.is_borrowed();
        let released = ours && !whole.is_empty() && {
            // SAFETY: the exclusive borrow shows that nothing refers to these bytes.
            unsafe {
                self.mapping.unchecked_advise_range(
                    advice,
                    self.used.start + whole.start,
                    whole.len(),
                )
            }
            .is_ok()
        };
        if released { whole } else { range.start..range.start }
    }

    /// Has the disk find room for each page of a range, which keeps its contents.
    pub(crate) fn touch(&mut self, range: Range<usize>) {
        let bytes = &mut self.bytes_mut()[range];
        for at in (0..bytes.len()).step_by(4096).chain(bytes.len().checked_sub(1)) {
            bytes[at] = std::hint::black_box(bytes[at]);
        }
    }

    /// Clears a range, at no cost in space where it can.
    pub fn zero(&mut self, range: Range<usize>) {
        let released = self.release(range.clone());
        self.bytes_mut()[range.start..released.start].fill(0);
        self.bytes_mut()[released.end..range.end].fill(0);
    }

    /// The first stretch at or after `from` that the files have space for; all before it is zero.
    pub fn next_extent(&self, from: usize) -> Option<Range<usize>> {
        let parts = self.backing.iter().flat_map(|backing| &backing.parts);
        parts.enumerate().skip(from / PART).find_map(|(number, file)| {
            let base = number * PART;
            let start =
                rustix::fs::seek(file, SeekFrom::Data(from.saturating_sub(base) as u64)).ok()?;
            let end = rustix::fs::seek(file, SeekFrom::Hole(start)).ok()?;
            Some(base + index(start)..base + index(end))
        })
    }

    /// Waits until the host's disk has everything.
    pub fn sync(&self) -> Result<(), DiskFault> {
        let mut parts = self.backing.iter().flat_map(|backing| &backing.parts);
        parts.try_for_each(File::sync_data).map_err(|_| DiskFault)
    }

    /// Asks the kernel to move the `number`th 2 MiB of memory onto a huge page. It may decline.
    pub fn promote(&mut self, number: usize) {
        if self.backing.is_some() {
            return;
        }
        let page = self.bytes_mut()[number * HUGE_PAGE..][..HUGE_PAGE].as_mut_ptr();
        // Restoring the advice lets the kernel merge its record of the mapping again.
        for advice in [libc::MADV_HUGEPAGE, libc::MADV_COLLAPSE, libc::MADV_NOHUGEPAGE] {
            // SAFETY: the range is inside the mapping, and no such advice changes its contents.
            unsafe { libc::madvise(page.cast(), HUGE_PAGE, advice) };
        }
    }
}
