//! A file that a session has lent to the drive, and its size.

use std::cell::Cell;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Instant;

use nvmelab_controller::{Controller, LARGEST_FILE};
use rustix::fs::{OFlags, Timespec, Timestamps, UTIME_NOW};
use rustix::io::Errno;

use crate::{Checked, require};

pub struct LentFile {
    pub nsid: u32,
    pub writable: bool,
    pub file: File,
    /// As it was in the turn that began then. Other programs can change it too.
    size: Cell<Option<(u64, Instant)>>,
    touched: Cell<Option<Instant>>,
}

impl LentFile {
    pub fn lend(file: File, controller: &mut Controller) -> io::Result<Self> {
        let writable = rustix::fs::fcntl_getfl(&file)? & OFlags::ACCMODE == OFlags::RDWR;
        let found = file.metadata()?;
        if !found.is_file() || found.len() > LARGEST_FILE {
            return Err(io::Error::other("it has to be a regular file, of at most 1 TiB"));
        }
        let nsid = controller.borrow_file(file.try_clone()?, writable)?;
        Ok(Self { nsid, writable, file, size: Cell::new(None), touched: Cell::new(None) })
    }

    #[inline]
    pub fn size(&self, now: Instant) -> Checked<u64> {
        if let Some((size, _)) = self.size.get().filter(|(_, when)| *when == now) {
            return Ok(size);
        }
        let size = rustix::fs::fstat(&self.file)?.st_size.cast_unsigned();
        require(size <= LARGEST_FILE, Errno::FBIG)?;
        self.size.set(Some((size, now)));
        Ok(size)
    }

    pub fn path(&self) -> Checked<CString> {
        Ok(rustix::fs::readlink(format!("/proc/self/fd/{}", self.file.as_raw_fd()), Vec::new())?)
    }

    /// Writes go through a mapping, where only the first to a page would change the file's times.
    /// Anyone who may write a file may set both to the present, but not one alone.
    pub fn touch(&self, turn: Instant) {
        if self.touched.replace(Some(turn)) != Some(turn) {
            let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
            let times = Timestamps { last_access: now, last_modification: now };
            let _ = rustix::fs::futimens(&self.file, &times);
        }
    }

    pub fn resize(&self, size: u64) -> Checked {
        require(size <= LARGEST_FILE, Errno::FBIG)?;
        self.size.set(None);
        Ok(rustix::fs::ftruncate(&self.file, size)?)
    }
}
