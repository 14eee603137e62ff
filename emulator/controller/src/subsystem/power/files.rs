//! What a power cut does to served files. Their sizes stay, so a lost append leaves zeroes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nvmelab_config::ControllerConfig;
use nvmelab_media::DiskFault;
use rangemap::RangeSet;

use super::{Luck, Undone};
use crate::subsystem::blocks::atomicity::Atomicity;
use crate::subsystem::files::{BLOCK, FileId, FileNamespace, span};
use crate::{index, overlap};

pub struct FileChange {
    id: FileId,
    file: Arc<File>,
    bytes: Range<u64>,
    /// What those bytes were, as far as the file had them. None once the change is on the media:
    /// it then stays listed only to hide older changes.
    old: Option<Vec<u8>>,
}

impl FileChange {
    /// The stretches that are each kept or lost whole.
    fn pieces(&self, atomicity: &Atomicity) -> impl Iterator<Item = Range<u64>> {
        let Range { start, end } = self.bytes;
        let pieces = atomicity.split(&(start / BLOCK..end.div_ceil(BLOCK))).into_iter();
        pieces.map(|blocks| span(&blocks)).map(move |it| it.start.max(start)..it.end.min(end))
    }

    /// Another program may have cut the file short meanwhile, and it stays so.
    fn undo(&self, old: &[u8], part: Range<u64>) -> io::Result<()> {
        let end = part.end.min(self.file.metadata()?.len()).max(part.start);
        let mut bytes = old.get(index(part.start - self.bytes.start)..).unwrap_or(&[]).to_vec();
        bytes.resize(index(end - part.start), 0);
        self.file.write_all_at(&bytes, part.start)
    }
}

impl FileNamespace {
    /// Follows a write. With no `old` contents, a power cut cannot undo it.
    pub fn remember(
        &mut self,
        id: FileId,
        file: Arc<File>,
        bytes: Range<u64>,
        old: Option<Vec<u8>>,
    ) {
        if self.cache.size() > 0 && !bytes.is_empty() {
            let size = old.as_ref().map_or(0, |_| bytes.end - bytes.start);
            self.cache.push(size, FileChange { id, file, bytes, old });
            while self.cache.retire_if(|change| change.old.is_none()) {}
        }
    }

    /// Puts every write to some bytes of a file beyond the reach of a power cut.
    pub fn keep(&mut self, id: FileId, bytes: &Range<u64>) {
        let changes = self.cache.newest_first();
        changes.filter(|it| it.id == id && overlap(&it.bytes, bytes)).for_each(|it| it.old = None);
        while self.cache.retire_if(|change| change.old.is_none()) {}
    }

    /// Like `fsync`, it does nothing for the other files.
    pub fn flush(&mut self, id: FileId) {
        self.cache.retire_all(|change| change.id == id);
    }

    pub(super) fn lose_power(
        &mut self,
        config: &ControllerConfig,
        luck: &mut Luck,
        undone: &mut Undone,
    ) -> Result<(), DiskFault> {
        let atomicity = Atomicity::of_blocks(config, BLOCK);
        // A byte ends up as the newest piece that is kept has left it.
        let (mut settled, mut outcome) = (BTreeMap::<FileId, RangeSet<u64>>::new(), Ok(()));
        for change in self.cache.take().iter().rev() {
            let settled = settled.entry(change.id).or_default();
            let Some(old) = &change.old else {
                settled.insert(change.bytes.clone());
                continue;
            };
            for piece in change.pieces(&atomicity) {
                if undone.count(luck.keeps()) {
                    settled.insert(piece);
                } else {
                    let parts = settled.gaps(&piece).try_for_each(|part| change.undo(old, part));
                    outcome = outcome.and(parts);
                }
            }
        }
        outcome.map_err(|_| DiskFault)
    }
}
