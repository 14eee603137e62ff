//! An ordinary file as a namespace, for as long as it is lent.
//!
//! It has no record, takes no capacity and is in no list. Its owner sends it only Read, Write and
//! Flush, inside the file's present size, and names it in no admin command.

use std::fs::File;
use std::io;

use nvmelab_media::{BlockStore, Image};
use uuid::Uuid;

use super::namespace::{Contents, Namespace};
use super::record::NamespaceRecord;
use super::shape::{BlockShape, Shape};
use super::sharing::Sharing;
use crate::config::{Format, LAST_LENT, LbaFormat, MAX_NAMESPACES, Size};
use crate::controller::Controller;
use crate::nvm::BlockNamespace;

/// In bytes.
pub const LARGEST_FILE: u64 = 1 << 40;

const FORMAT: Format =
    Format { lba: LbaFormat::plain(512), extended: false, protection: 0, pi_first: false };

impl Controller {
    /// Returns the NSID that the file has until [`Self::give_back`].
    pub fn borrow_file(&mut self, file: File, writable: bool) -> io::Result<u32> {
        if !self.config.move_data {
            return Err(io::Error::other("the drive moves no data; set controller.move_data=true"));
        }
        let free = (MAX_NAMESPACES + 1..=LAST_LENT).find(|nsid| !self.is_lent(*nsid));
        let nsid = free.ok_or_else(|| {
            let most = LAST_LENT - MAX_NAMESPACES;
            io::Error::other(format!("the drive serves {most} files already; serve fewer at once"))
        })?;
        let (shape, size) = (BlockShape::new(FORMAT, None), Size(LARGEST_FILE));
        let subsystem = &mut self.subsystem;
        let syncer = subsystem.image.as_ref().and_then(Image::syncer_of_stores);
        let store = BlockStore::of_file(shape.geometry(size), file, writable, syncer)?;
        let blocks = BlockNamespace::over(shape, store, &[], subsystem.cache_size)?;
        let record = NamespaceRecord {
            uuid: Uuid::nil(),
            store: 0,
            size,
            attached: true,
            write_protected: !writable,
            sharing: Sharing::default(),
            shape: Shape::Blocks(shape),
        };
        let contents = Contents::Blocks(blocks);
        subsystem.namespaces.lend(nsid, Some(Namespace { record, contents, missing: false }));
        Ok(nsid)
    }

    #[inline]
    pub fn is_lent(&self, nsid: u32) -> bool {
        nsid > MAX_NAMESPACES && self.subsystem.namespaces.get(nsid).is_some()
    }

    /// Puts a file's cached writes beyond the reach of a power cut, which could not undo them
    /// rightly once the file has been cut short.
    pub fn commit_file(&mut self, nsid: u32) {
        if let Ok(file) = self.subsystem.namespaces.existing(nsid).and_then(Namespace::blocks_mut) {
            file.cache.flush();
        }
    }

    /// What has been written stays in the file.
    pub fn give_back(&mut self, nsid: u32) {
        if self.is_lent(nsid) {
            self.subsystem.namespaces.lend(nsid, None);
            self.subsystem.meter.forget(nsid);
        }
    }
}
