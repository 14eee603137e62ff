//! A directory that keeps a drive across restarts. docs/reference/images.md describes its files.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::counters::{self, Counters};
use crate::journal::{self, Journal};
use crate::region::{Region, part_sizes};
use crate::syncer::{Job, Syncer, Ticket};

const FORMAT: u64 = 1;
const STATE: &str = "state.json";
const NEW_STATE: &str = "state.new";
const COUNTERS: &str = "counters";
const NAMESPACE_COUNTERS: &str = "namespace-counters";
const DROPPED: &str = "dropped-pairs.jsonl";
const STORE_PREFIX: &str = "store-";
const JOURNAL_PREFIX: &str = "journal-";
const PMR_PREFIX: &str = "pmr-";
/// Present from before an image's first file is made until its state has been saved.
const UNFINISHED: &str = "unfinished";
const LARGEST_STATE: u64 = 16 << 20;
/// The size of the journal of a store of pairs, when it is full.
pub(crate) const PAIR_JOURNAL_BYTES: usize = 4096 * 64;

#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("another emulator is using it; stop that one, or choose another --image")]
    InUse,
    #[error("it has format {0}, and this nvmelab reads up to {FORMAT}; use a newer nvmelab")]
    Newer(u64),
    #[error(
        "it is not empty and has no {STATE}, so it is damaged or not an image; choose a new or empty directory"
    )]
    Foreign,
    #[error("it is damaged: {0}; restore it from a copy, or choose a new directory")]
    Damaged(String),
    #[error(
        "it is damaged: some key-value pairs of NSID {0} cannot be right; restore it from a copy, or run `nvmelab repair` on it, which drops them and keeps the rest"
    )]
    DamagedPairs(u32),
    #[error("it is not an image; name a directory that was given to --image")]
    Absent,
    #[error("{0}; check the path, its permissions, and that its disk has room")]
    Io(io::Error),
}

impl From<io::Error> for ImageError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData => Self::Damaged(error.to_string()),
            _ => Self::Io(error),
        }
    }
}

type Result<T> = std::result::Result<T, ImageError>;

/// What every format's state file begins with.
#[derive(Deserialize)]
struct Versioned {
    format: u64,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    crc32c: u32,
    #[serde(borrow)]
    state: &'a RawValue,
}

/// Holds the directory's lock. Opening, and the methods that read, change nothing in it.
pub struct Image {
    // Declared first, so that its jobs end before the lock does.
    syncer: Syncer,
    /// Whether the stores are synced. The state always is.
    syncs_stores: bool,
    last_save: Cell<Ticket>,
    path: PathBuf,
    _lock: File,
}

/// The store to which a file belongs.
fn store_of(name: &str) -> Option<u64> {
    let of_journal = name.strip_prefix(JOURNAL_PREFIX).map(|store| (store, "0"));
    let (store, part) = of_journal.or_else(|| name.strip_prefix(STORE_PREFIX)?.split_once('.'))?;
    part.parse::<usize>().ok().and(store.parse().ok())
}

/// Some filesystems cannot sync a directory, and say so with EINVAL.
fn sync_directory(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        outcome => outcome,
    }
}

fn part_name(store: u64, part: usize) -> String {
    format!("{STORE_PREFIX}{store}.{part}")
}

impl Image {
    /// Locks the directory, making it if there is none.
    pub fn lock(path: &Path, syncs_stores: bool) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| match error
            .kind()
        {
            io::ErrorKind::AlreadyExists => io::ErrorKind::NotADirectory.into(),
            _ => error,
        })?;
        let directory = File::open(path)?;
        match directory.try_lock() {
            Ok(()) => Ok(Self {
                syncer: Syncer::start()?,
                syncs_stores,
                last_save: Cell::default(),
                path: path.into(),
                _lock: directory,
            }),
            Err(TryLockError::WouldBlock) => Err(ImageError::InUse),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    #[inline]
    pub fn syncer(&self) -> &Syncer {
        &self.syncer
    }

    /// The syncer, unless stores are not to be synced.
    fn syncer_of_stores(&self) -> Option<Syncer> {
        self.syncs_stores.then(|| self.syncer.clone())
    }

    fn names(&self) -> io::Result<BTreeSet<String>> {
        self.path.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    pub fn has_state(&self) -> bool {
        self.path.join(STATE).exists()
    }

    /// The saved state, or None if the image has yet to be made.
    pub fn load<State: DeserializeOwned>(&self) -> Result<Option<State>> {
        let names = self.names()?;
        if !names.contains(STATE) {
            let vacant =
                names.contains(UNFINISHED) || names.iter().all(|name| name == "lost+found");
            return if vacant { Ok(None) } else { Err(ImageError::Foreign) };
        }
        let mut text = Vec::new();
        File::open(self.path.join(STATE))?.take(LARGEST_STATE).read_to_end(&mut text)?;
        let damaged = |error| ImageError::Damaged(format!("{STATE}: {error}"));
        match serde_json::from_slice::<Versioned>(&text).map_err(damaged)?.format {
            FORMAT => {}
            0 => return Err(ImageError::Damaged(format!("{STATE} gives format 0"))),
            newer => return Err(ImageError::Newer(newer)),
        }
        let Envelope { crc32c, state } = serde_json::from_slice(&text).map_err(damaged)?;
        if crc_fast::crc32_iscsi(state.get().as_bytes()) != crc32c {
            return Err(ImageError::Damaged(format!("{STATE} does not match its checksum")));
        }
        serde_json::from_str(state.get()).map(Some).map_err(damaged)
    }

    fn create(&self, name: &str) -> io::Result<File> {
        File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(self.path.join(name))
    }

    /// The file of a controller's Persistent Memory Region, which is made if there is none, and
    /// whether it is to be synced.
    pub fn open_pmr(&self, controller: u16) -> io::Result<(File, bool)> {
        let file = self.open_or_create(&format!("{PMR_PREFIX}{controller}"))?;
        sync_directory(&self.path).map(|()| (file, self.syncs_stores))
    }

    /// Removes the file of every Persistent Memory Region.
    pub fn remove_pmrs(&self) -> io::Result<()> {
        for name in self.names()?.iter().filter(|name| name.starts_with(PMR_PREFIX)) {
            fs::remove_file(self.path.join(name))?;
            sync_directory(&self.path)?;
        }
        Ok(())
    }

    fn open_or_create(&self, name: &str) -> io::Result<File> {
        let path = self.path.join(name);
        File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
    }

    fn open(&self, name: &str, size: usize) -> Result<File> {
        let file =
            File::options().read(true).write(true).open(self.path.join(name)).map_err(|error| {
                match error.kind() {
                    io::ErrorKind::NotFound => ImageError::Damaged(format!("{name} is missing")),
                    _ => error.into(),
                }
            })?;
        match file.metadata()?.len() {
            found if found == size as u64 => Ok(file),
            found => Err(ImageError::Damaged(format!("{name} has {found} bytes, not {size}"))),
        }
    }

    /// Starts a new image, which is whole after its first [`Self::save`].
    pub fn begin(&self) -> io::Result<()> {
        self.create(UNFINISHED)?;
        let mut counters = self.create(COUNTERS)?;
        counters.write_all(&[0; counters::DRIVE_BYTES])?;
        // The parent may be one that this user cannot read.
        let _ = sync_directory(&self.path.join(".."));
        counters.sync_all()
    }

    /// Starts to replace the state in one step, given the stores that it names and that the old one
    /// does. If this fails, the old state stands. The syncer does the rest, and removes the old stores.
    pub fn save(
        &self,
        state: &impl Serialize,
        new: &BTreeSet<u64>,
        old: &BTreeSet<u64>,
    ) -> io::Result<()> {
        if self.syncer.has_failed() {
            return Err(crate::DiskFault.into());
        }
        let state = serde_json::to_string_pretty(state)?;
        let crc32c = crc_fast::crc32_iscsi(state.as_bytes());
        let text = format!("{{\"format\": {FORMAT}, \"crc32c\": {crc32c}, \"state\": {state}}}\n");
        let names = self.names()?;
        let files_of = |stores: BTreeSet<u64>| -> Vec<_> {
            let chosen =
                names.iter().filter(|name| store_of(name).is_some_and(|it| stores.contains(&it)));
            chosen.map(|name| self.path.join(name)).collect()
        };
        let (added, removed) = (files_of(new - old), files_of(old - new));
        // Earlier states may still be waiting for the disk.
        let name = format!("{NEW_STATE}.{}", self.syncer.last().number());
        self.create(&name)?.write_all(text.as_bytes())?;
        let (directory, written) = (self.path.clone(), self.path.join(name));
        let step = move || {
            added.iter().chain([&written]).try_for_each(|path| File::open(path)?.sync_all())?;
            fs::rename(written, directory.join(STATE))?;
            sync_directory(&directory)?;
            // Whatever stays is swept up later.
            removed.iter().for_each(|path| drop(fs::remove_file(path)));
            Ok(())
        };
        self.last_save
            .set(self.syncer.submit(Job { step: Some(Box::new(step)), ..Default::default() }));
        Ok(())
    }

    pub fn counters(&self) -> Result<Counters> {
        let file = self.open(COUNTERS, counters::DRIVE_BYTES)?;
        Ok(Counters::over(Region::in_files(counters::DRIVE_BYTES, vec![file], None)?))
    }

    /// Gives [`Self::counters`] the file for those of the namespaces, which is made if there is none.
    pub fn take_up_namespace_counters(&self, counters: &mut Counters) -> io::Result<()> {
        counters.take_up(|| {
            let file = self.open_or_create(NAMESPACE_COUNTERS)?;
            let length = file.metadata()?.len();
            // A hole would need room later, when the disk may have none.
            let present = usize::try_from(length).unwrap_or(usize::MAX);
            file.write_all_at(&vec![0; counters::NAMESPACE_BYTES.saturating_sub(present)], length)?;
            Region::in_files(counters::NAMESPACE_BYTES, vec![file], None)
        })
    }

    pub fn open_store(&self, number: u64, bytes: usize) -> Result<Region> {
        let sizes = part_sizes(bytes).enumerate();
        let parts = sizes
            .map(|(part, size)| self.open(&part_name(number, part), size))
            .collect::<Result<_>>()?;
        Ok(Region::in_files(bytes, parts, self.syncer_of_stores())?)
    }

    /// Makes an empty store, with a number that the saved state does not use.
    pub fn create_store(&self, number: u64, bytes: usize) -> io::Result<Region> {
        let create = |(part, size): (usize, usize)| {
            let file = self.create(&part_name(number, part))?;
            file.set_len(size as u64).map(|()| file)
        };
        let parts = part_sizes(bytes).enumerate().map(create).collect::<io::Result<_>>()?;
        Region::in_files(bytes, parts, self.syncer_of_stores())
    }

    /// The file of a store's journal, which is made if there is none.
    pub(crate) fn journal_file(&self, store: u64) -> io::Result<File> {
        self.open_or_create(&format!("{JOURNAL_PREFIX}{store}"))
    }

    /// The journal of a store of blocks.
    pub fn journal(&self, store: u64) -> io::Result<Journal> {
        let file = self.journal_file(store)?;
        if file.metadata()?.len() < journal::BYTES as u64 {
            file.set_len(journal::BYTES as u64)?;
        }
        Region::in_files(journal::BYTES, vec![file], None).map(Journal::over)
    }

    /// What the journal of a store of pairs holds.
    pub fn read_journal(&self, store: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match File::open(self.path.join(format!("{JOURNAL_PREFIX}{store}"))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            file => file?.take(PAIR_JOURNAL_BYTES as u64).read_to_end(&mut bytes)?,
        };
        Ok(bytes)
    }

    /// Adds lines to the file of the pairs that repairs have dropped, and returns its path.
    pub fn keep_dropped(&self, lines: impl Iterator<Item = String>) -> io::Result<PathBuf> {
        let path = self.path.join(DROPPED);
        let mut file = File::options().append(true).create(true).mode(0o600).open(&path)?;
        lines.into_iter().try_for_each(|line| writeln!(file, "{line}"))?;
        file.sync_all().and_then(|()| sync_directory(&self.path)).map(|()| path)
    }

    /// Removes the stores that are not in use, and what an interrupted change has left. It does
    /// nothing while the disk may have an older state than the last that was saved.
    pub fn sweep(&self, stores: &BTreeSet<u64>) {
        if self.syncer.outcome(self.last_save.get()) != Some(Ok(())) {
            return;
        }
        for name in self.names().unwrap_or_default() {
            let unused = store_of(&name).is_some_and(|store| !stores.contains(&store));
            if unused || name == UNFINISHED || name.starts_with(NEW_STATE) {
                // Whatever stays is tried again next time.
                let _ = fs::remove_file(self.path.join(name));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_whose_making_was_interrupted_is_made_again() {
        let directory = tempfile::tempdir().unwrap();
        let image = Image::lock(directory.path(), false).unwrap();
        image.begin().unwrap();

        assert!(matches!(image.load::<u32>(), Ok(None)));
    }
}
