//! How a program finds its session: one variable in its environment.

use std::fmt;

use rustix::net::SocketAddrUnix;

pub const VARIABLE: &std::ffi::CStr = c"NVMELAB_PRELOAD_SESSION";
/// In one session.
pub const MOST_FILES: usize = 32;

/// The secret that opens a link. Anyone can find the session's socket.
pub type Token = [u64; 2];

/// A file that is served.
#[derive(Clone, Copy, Debug, Default)]
pub struct FileId {
    pub nsid: u32,
    pub device: u64,
    pub inode: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub session: u32,
    pub token: Token,
    pub files: [Option<FileId>; MOST_FILES],
}

impl Ticket {
    /// Where datagrams that ask for a link go: a [`Token`], with one end of a stream.
    pub fn address(&self) -> rustix::io::Result<SocketAddrUnix> {
        SocketAddrUnix::new_abstract_name(format!("nvmelab-{:x}", self.session).as_bytes())
    }

    /// It allocates nothing, since an allocator may be the first to open a file.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split('-').map(|word| u64::from_str_radix(word, 16).ok());
        let mut next = || numbers.next().flatten();
        let (session, token) = (next()?.try_into().ok()?, [next()?, next()?]);
        let files = std::array::from_fn(|_| {
            Some(FileId { nsid: next()?.try_into().ok()?, device: next()?, inode: next()? })
        });
        Some(Self { session, token, files })
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:x}-{:x}-{:x}", self.session, self.token[0], self.token[1])?;
        let mut files = self.files.iter().flatten();
        files.try_for_each(|FileId { nsid, device, inode }| {
            write!(out, "-{nsid:x}-{device:x}-{inode:x}")
        })
    }
}
