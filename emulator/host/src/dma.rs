//! Memory that the device can reach too.

#![expect(unsafe_code)]

use std::os::fd::AsFd;
use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};
use nvmelab_spec::PAGE_SIZE;
use rustix::fs::MemfdFlags;
use vm_memory::VolatileSlice;

use crate::client::Client;
use crate::{Error, Result};

/// Page-aligned, zeroed memory, which is contiguous in the device's view.
#[derive(Clone)]
pub struct Dma {
    mapping: Arc<MmapRaw>,
    offset: usize,
    length: usize,
    address: u64,
}

impl Dma {
    /// Memory of the device's own, such as its doorbells.
    pub(crate) fn of_device(mapping: MmapRaw) -> Self {
        Self { offset: 0, length: mapping.len(), address: 0, mapping: Arc::new(mapping) }
    }

    /// None unless the range is inside.
    pub fn part(&self, offset: usize, length: usize) -> Option<Self> {
        (offset.checked_add(length)? <= self.length).then(|| Self {
            mapping: Arc::clone(&self.mapping),
            offset: self.offset + offset,
            length,
            address: self.address + offset as u64,
        })
    }

    /// Where the device finds this memory.
    pub fn address(&self) -> u64 {
        self.address
    }

    #[inline]
    pub fn slice(&self) -> VolatileSlice<'_> {
        // SAFETY: the range is inside a mapping that is only ever reached through such slices.
        unsafe { VolatileSlice::new(self.mapping.as_mut_ptr().add(self.offset), self.length) }
    }
}

/// One shared region, handed out from front to back. Pages cost nothing until they are touched.
pub struct Arena {
    mapping: Arc<MmapRaw>,
    used: usize,
}

const ARENA_ADDRESS: u64 = 1 << 32;
const ARENA_SIZE: usize = 4 << 30;

impl Arena {
    pub fn share_with(client: &Client) -> Result<Self> {
        let file = rustix::fs::memfd_create("nvmelab-dma", MemfdFlags::CLOEXEC)?;
        rustix::fs::ftruncate(&file, ARENA_SIZE as u64)?;
        client.share(file.as_fd(), ARENA_ADDRESS, ARENA_SIZE as u64)?;
        Ok(Self { mapping: Arc::new(MmapOptions::new().map_raw(&file)?), used: 0 })
    }

    /// For a device in this process.
    pub fn private() -> Result<Self> {
        let mapping = MmapOptions::new().len(ARENA_SIZE).no_reserve_swap().map_anon()?;
        Ok(Self { mapping: Arc::new(mapping.into()), used: 0 })
    }

    pub fn whole(&self) -> Dma {
        let mapping = Arc::clone(&self.mapping);
        Dma { mapping, offset: 0, length: ARENA_SIZE, address: ARENA_ADDRESS }
    }

    pub fn allocate(&mut self, length: usize) -> Result<Dma> {
        if length > ARENA_SIZE - self.used {
            let problem = "the buffers need more than 4 GiB; use a smaller size or depth";
            return Err(Error::Unsuitable(problem.into()));
        }
        let offset = self.used;
        self.used += length.next_multiple_of(PAGE_SIZE);
        let address = ARENA_ADDRESS + offset as u64;
        Ok(Dma { mapping: Arc::clone(&self.mapping), offset, length, address })
    }
}
