//! A sparse array of bytes, in memory or in files, that reads as zeroes until it is written.

#![expect(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use memmap2::{Advice, MmapMut, MmapOptions, UncheckedAdvice};
use rustix::fs::SeekFrom;
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};

use crate::bus_error::Watch;
use crate::syncer::Syncer;
use crate::{DiskFault, index};

pub const HUGE_PAGE: usize = 2 << 20;
/// The most that one file holds; ext4 allows a little under twice this.
pub const PART: usize = 8 << 40;

/// What a file has from some offset on, and for how many bytes.
pub(crate) enum Extent {
    Data(usize),
    Hole(usize),
}

struct Backing {
    parts: Vec<Arc<File>>,
    /// How much of the region they hold. Any rest is memory.
    length: usize,
    /// None if the files are never synced.
    syncer: Option<Syncer>,
    on_tmpfs: bool,
    watch: Watch,
    /// Whether the user has been told of a fault.
    reported: bool,
}

pub struct Region {
    // Declared first, so that the watch ends before the mapping does.
    backing: Option<Backing>,
    mapping: MmapMut,
    /// The part of the mapping in use, which starts on a huge page.
    used: Range<usize>,
    /// The address of that part, by which threads reach it without borrowing all of it.
    address: usize,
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

    #[inline]
    pub fn is_in_memory(&self) -> bool {
        self.backing.is_none()
    }

    /// Whether its pages are memory that the kernel cannot take back.
    #[inline]
    pub(crate) fn takes_memory(&self) -> bool {
        self.backing.as_ref().is_none_or(|backing| backing.on_tmpfs)
    }

    pub fn anonymous(bytes: usize) -> io::Result<Self> {
        let length = bytes.next_multiple_of(HUGE_PAGE) + HUGE_PAGE;
        let mut mapping = MmapOptions::new().len(length).no_reserve_swap().map_anon()?;
        // One small write must not cost a huge page. A kernel without them refuses the advice.
        let _ = mapping.advise(Advice::NoHugePage);
        let _ = mapping.advise(Advice::DontDump);
        let start = mapping.as_ptr().align_offset(HUGE_PAGE);
        let address = mapping.as_mut_ptr().expose_provenance() + start;
        Ok(Self { backing: None, mapping, used: start..start + bytes, address })
    }

    /// Maps files of the sizes that [`part_sizes`] gives, which no one else may change.
    pub fn in_files(bytes: usize, parts: Vec<File>, syncer: Option<Syncer>) -> io::Result<Self> {
        Self::backed(bytes, (parts, bytes), syncer)
    }

    /// Has so many bytes of a file at its start, which are at most [`PART`], and then memory.
    pub(crate) fn starting_with_file(
        bytes: usize,
        (file, length): (File, usize),
        syncer: Syncer,
    ) -> io::Result<Self> {
        Self::backed(bytes, (vec![file], length), Some(syncer))
    }

    #[inline]
    pub(crate) fn is_raw_file(&self) -> bool {
        self.backing.as_ref().is_some_and(|backing| backing.length < self.used.len())
    }

    fn backed(
        bytes: usize,
        (parts, length): (Vec<File>, usize),
        syncer: Option<Syncer>,
    ) -> io::Result<Self> {
        let mut region = Self::anonymous(bytes)?;
        let addresses = region.bytes().as_ptr_range();
        // SAFETY: the region owns this memory, and `settle` discards what a fault has spoilt.
        let watch = unsafe { Watch::new(addresses.start.addr()..addresses.end.addr(), false) }?;
        let is_tmpfs =
            |file| rustix::fs::fstatfs(file).is_ok_and(|fs| fs.f_type == libc::TMPFS_MAGIC);
        let (on_tmpfs, parts) =
            (parts.iter().any(is_tmpfs), parts.into_iter().map(Arc::new).collect());
        region.backing = Some(Backing { parts, length, syncer, on_tmpfs, watch, reported: false });
        region.map_files()?;
        Ok(region)
    }

    fn map_files(&mut self) -> io::Result<()> {
        let Some(Backing { parts, length, .. }) = &self.backing else { return Ok(()) };
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        for (place, file) in self.mapping[self.used.clone()][..*length].chunks_mut(PART).zip(parts)
        {
            let flags = MapFlags::SHARED | MapFlags::FIXED;
            // SAFETY: this replaces part of our own mapping, to which there is no other reference.
            unsafe {
                rustix::mm::mmap(place.as_mut_ptr().cast(), place.len(), rights, flags, file, 0)
            }?;
        }
        // Reading ahead would make large folios, and then one small write would fill a whole one.
        self.mapping.advise(Advice::Random)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.mapping[self.used.clone()]
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.mapping[self.used.clone()]
    }

    /// Panics unless the range is inside.
    #[inline]
    pub(crate) fn pointer_to(&self, range: Range<usize>) -> *mut [u8] {
        assert!(range.start <= range.end && range.end <= self.used.len());
        let start = std::ptr::with_exposed_provenance_mut(self.address + range.start);
        std::ptr::slice_from_raw_parts_mut(start, range.len())
    }

    /// Whether [`Self::settle`] would fail.
    #[inline]
    pub(crate) fn has_fault(&self) -> bool {
        self.backing.as_ref().is_some_and(|backing| backing.watch.has_fault())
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
            log::error!("the image's disk is full or failing; commands that need it get an error");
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
        let released = whole.end <= self.used.len() && !whole.is_empty() && {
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
        let (bytes, mut at) = (self.bytes_mut(), range.start);
        while at < range.end {
            bytes[at] = std::hint::black_box(bytes[at]);
            at = (at + 1).next_multiple_of(4096);
        }
    }

    /// Clears a range. Every page that this leaves all zero goes back to the host, where it can.
    pub fn zero(&mut self, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        let page = rustix::param::page_size();
        let (first, last) =
            (range.start / page * page, range.end.next_multiple_of(page).min(self.used.len()));
        let start = if self.is_zero(first..range.start) { first } else { range.start };
        let end = if self.is_zero(range.end..last) { last } else { range.end };
        self.clear(start..end);
    }

    /// Clears a range without taking room. Only the pages that lie wholly in it go back to the host.
    pub(crate) fn clear(&mut self, range: Range<usize>) {
        let released = self.release(range.clone());
        for rest in [range.start..released.start, released.end..range.end] {
            if !self.is_zero(rest.clone()) {
                self.bytes_mut()[rest].fill(0);
            }
        }
    }

    fn is_zero(&self, range: Range<usize>) -> bool {
        let mut buffer = [0; 4096];
        range.clone().step_by(buffer.len()).all(|at| {
            let piece = &mut buffer[..(range.end - at).min(4096)];
            self.copy_out(at, piece).is_ok() && piece.iter().all(|byte| *byte == 0)
        })
    }

    /// Reads bytes that may be in a hole, to which a read through the mapping could give room.
    pub(crate) fn copy_out(&self, mut at: usize, mut into: &mut [u8]) -> Result<(), DiskFault> {
        if self.is_in_memory() {
            into.copy_from_slice(&self.bytes()[at..][..into.len()]);
            return Ok(());
        }
        while let Some(piece @ [_, ..]) = into.split_off_mut(..into.len().min(PART - at % PART)) {
            let (file, offset) = self.locate(at).ok_or(DiskFault)?;
            file.read_exact_at(piece, offset).map_err(|_| DiskFault)?;
            at += piece.len();
        }
        Ok(())
    }

    /// The file that holds a byte, and the byte's offset there.
    pub(crate) fn locate(&self, at: usize) -> Option<(Arc<File>, u64)> {
        Some((Arc::clone(self.backing.as_ref()?.parts.get(at / PART)?), (at % PART) as u64))
    }

    /// None if the file does not say, or has ended.
    pub(crate) fn extent_at(&self, at: usize) -> Option<Extent> {
        let (file, at) = self.locate(at)?;
        let data = match rustix::fs::seek(&file, SeekFrom::Data(at)) {
            Err(Errno::NXIO) => file.metadata().ok().map(|it| it.len()).filter(|end| *end > at)?,
            found => found.ok()?,
        };
        if data > at {
            return Some(Extent::Hole(index(data - at)));
        }
        let hole = rustix::fs::seek(&file, SeekFrom::Hole(at)).ok()?;
        Some(Extent::Data(index(hole.checked_sub(at)?)))
    }

    /// The first stretch at or after `from` that the files have space for; all before it is zero.
    pub fn next_extent(&self, from: usize) -> Option<Range<usize>> {
        let Backing { parts, length, .. } = self.backing.as_ref()?;
        parts.iter().enumerate().skip(from / PART).find_map(|(number, file)| {
            let base = number * PART;
            let start =
                rustix::fs::seek(file, SeekFrom::Data(from.saturating_sub(base) as u64)).ok()?;
            let end = rustix::fs::seek(file, SeekFrom::Hole(start)).ok()?;
            Some(base + index(start)..(base + index(end)).min(*length)).filter(|it| !it.is_empty())
        })
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = Arc<File>> {
        self.backing.iter().flat_map(|backing| &backing.parts).cloned()
    }

    #[inline]
    pub(crate) fn syncer(&self) -> Option<&Syncer> {
        self.backing.as_ref()?.syncer.as_ref()
    }

    /// Blocks until the host's disk has everything, which only a drive that is not running may do.
    pub(crate) fn sync_now(&self) -> io::Result<()> {
        self.files().try_for_each(|file| file.sync_data())
    }

    /// Has the kernel break up the huge pages that a range covers only in part. Otherwise it keeps
    /// what is released of them until memory has run out.
    pub(crate) fn demote(&mut self, range: Range<usize>) {
        let start = range.start.next_multiple_of(rustix::param::page_size()).min(range.end);
        let pages = &mut self.bytes_mut()[start..range.end];
        // SAFETY: the range is inside the mapping, and the advice does not change its contents.
        unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_COLD) };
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
