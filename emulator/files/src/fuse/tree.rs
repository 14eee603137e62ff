//! The real files that the kernel knows of, and which of them are served.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

use nvmelab_link::{Op, Request};
use rustix::fs::{CWD, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

use super::handles::Handles;
use super::locks::Locks;
use crate::client::Client;
use crate::selection::{Kind, Selection};
use crate::{FileId, id_of, lock, path_of};

/// A namespace of the drive, as one option has asked for it.
#[derive(Clone, Copy)]
pub struct Volume {
    pub nsid: u32,
    pub is_writable: bool,
}

pub struct Node {
    /// The kernel's name for it, which programs see as its inode number.
    pub number: u64,
    pub id: FileId,
    /// It is open only as a path. It keeps the real inode's number from being used again.
    pub fd: OwnedFd,
    /// For a directory, the volume of all that is in it.
    volume: Mutex<Option<Volume>>,
}

impl Node {
    pub fn volume(&self) -> Option<Volume> {
        *lock(&self.volume)
    }

    pub fn stat(&self) -> Result<Stat> {
        rustix::fs::fstat(&self.fd)
    }

    pub fn reopen(&self, flags: OFlags) -> Result<OwnedFd> {
        rustix::fs::open(path_of(&self.fd), flags | OFlags::CLOEXEC, Mode::empty())
    }

    pub fn require_writable(&self) -> Result<()> {
        if self.volume().is_none_or(|it| it.is_writable) { Ok(()) } else { Err(Errno::ACCESS) }
    }
}

#[derive(Default)]
struct Known {
    /// By number, each with how many times the kernel has been told of it.
    nodes: HashMap<u64, (Arc<Node>, u64)>,
    /// The real devices, in the order in which they were met.
    devices: Vec<u64>,
    /// What `--dir` names, and each file that has had a name that `--file` gives. It is then served
    /// by any name, for as long as it has one.
    chosen: HashMap<FileId, (Volume, OwnedFd)>,
}

pub struct Tree {
    pub client: Arc<Client>,
    pub handles: Handles,
    pub locks: Arc<Locks>,
    /// Whether programs of other users may use it. The kernel then checks permissions.
    pub is_shared: bool,
    pub nsids: Vec<u32>,
    /// The names that `--file` gives, by their directories.
    names: HashMap<FileId, Vec<(OsString, Volume)>>,
    known: Mutex<Known>,
}

fn open_path(directory: impl std::os::fd::AsFd, path: &Path) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(directory, path, flags, Mode::empty())
}

impl Known {
    /// The real inode number, where that is unique. 0 and 1 mean something else to FUSE.
    fn number(&mut self, (device, inode): FileId) -> u64 {
        let place = self.devices.iter().position(|known| *known == device).unwrap_or_else(|| {
            self.devices.push(device);
            self.devices.len() - 1
        });
        let number = inode ^ (place as u64).rotate_right(8);
        if number > 1 { number } else { number | 1 << 55 }
    }
}

impl Tree {
    pub fn new(
        selection: &Selection,
        nsids: &[u32],
        client: Arc<Client>,
        is_shared: bool,
    ) -> std::io::Result<Self> {
        let (mut names, mut known) = (HashMap::<_, Vec<_>>::new(), Known::default());
        for (entry, &nsid) in selection.entries.iter().zip(nsids) {
            let volume = Volume { nsid, is_writable: entry.kind != Kind::ReadOnlyFile };
            known.chosen.insert(entry.id, (volume, open_path(CWD, &entry.paths[0])?));
            for path in entry.paths.iter().filter(|_| entry.kind != Kind::Directory) {
                if let Some((parent, name)) = path.parent().zip(path.file_name()) {
                    let parent = id_of(&rustix::fs::stat(parent)?);
                    names.entry(parent).or_default().push((name.into(), volume));
                }
            }
        }
        let (handles, locks, nsids) = (Handles::default(), Locks::new()?, nsids.into());
        Ok(Self { client, handles, locks, is_shared, nsids, names, known: known.into() })
    }

    pub fn number(&self, id: FileId) -> u64 {
        lock(&self.known).number(id)
    }

    pub fn node(&self, number: u64) -> Result<Arc<Node>> {
        lock(&self.known).nodes.get(&number).map(|(node, _)| Arc::clone(node)).ok_or(Errno::STALE)
    }

    pub fn root(&self, path: &Path) -> Result<Arc<Node>> {
        self.learn(open_path(CWD, path)?, None).map(|(node, _)| node)
    }

    /// The kernel has to be told of the node, and will [`Self::forget`] it.
    pub fn look_up(&self, parent: &Node, name: &OsStr) -> Result<(Arc<Node>, Stat)> {
        self.learn(open_path(&parent.fd, name.as_ref())?, Some((parent, name)))
    }

    /// As [`Self::look_up`], for a file that is open as a path and has this name, or will have none.
    pub fn learn(&self, fd: OwnedFd, place: Option<(&Node, &OsStr)>) -> Result<(Arc<Node>, Stat)> {
        let found = rustix::fs::fstat(&fd)?;
        let (id, mut known) = (id_of(&found), lock(&self.known));
        let is_file = FileType::from_raw_mode(found.st_mode) == FileType::RegularFile;
        let named = place.filter(|_| is_file).and_then(|(parent, name)| self.named(parent, name));
        if let Some(volume) = named.filter(|_| !known.chosen.contains_key(&id)) {
            known.chosen.insert(id, (volume, rustix::io::fcntl_dupfd_cloexec(&fd, 0)?));
        }
        let chosen = known.chosen.get(&id).map(|(volume, _)| *volume);
        let number = known.number(id);
        let new = || (Arc::new(Node { number, id, fd, volume: Mutex::default() }), 0);
        let (node, lookups) = known.nodes.entry(number).or_insert_with(new);
        *lookups += 1;
        let inherited = place.and_then(|(parent, _)| parent.volume());
        let volume = chosen.or(node.volume()).or(inherited);
        *lock(&node.volume) = volume;
        Ok((Arc::clone(node), found))
    }

    fn named(&self, parent: &Node, name: &OsStr) -> Option<Volume> {
        self.names.get(&parent.id)?.iter().find(|(own, _)| own == name).map(|(_, volume)| *volume)
    }

    pub fn forget(&self, number: u64, count: u64) {
        let mut known = lock(&self.known);
        let Some((_, lookups)) = known.nodes.get_mut(&number) else { return };
        *lookups = lookups.saturating_sub(count);
        if *lookups == 0 {
            known.nodes.remove(&number);
        }
    }

    /// Runs `work` with what has a name, if anything does, without the kernel's knowledge.
    pub fn with_child<T>(
        &self,
        parent: &Node,
        name: &OsStr,
        work: impl FnOnce(Option<&Node>) -> T,
    ) -> T {
        let node = self.look_up(parent, name).ok().map(|(node, _)| node);
        let result = work(node.as_deref());
        node.inspect(|node| self.forget(node.number, 1));
        result
    }

    /// Follows the removal of one of a node's names. After the last, nothing may hold on to its space.
    pub fn unnamed(&self, node: &Node) {
        if let Some(Volume { nsid, .. }) = node.volume()
            && node.stat().is_ok_and(|found| found.st_nlink == 0)
        {
            lock(&self.known).chosen.remove(&node.id);
            let (position, length) = node.id;
            let request = Request { position, length, ..Request::new(Op::Forget, nsid) };
            self.client.start(request, &[], |_, _| {});
        }
    }
}
