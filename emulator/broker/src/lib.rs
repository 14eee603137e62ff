//! Serves a drive to preloaded programs, within their grants. It stands where a kernel would.
//!
//! It runs in the emulator's thread, as the host of controller 0. It copies each request from a
//! link, checks it, and submits a command of its own making, so a client chooses no address.
//!
//! | Module | Job |
//! |---|---|
//! | `session`, `link` | Who is connected |
//! | `broker` | Taking requests and sleeping |
//! | `grant`, `permission` | What a session may reach, and what a command would |
//! | `passthrough`, `bytes`, `files`, `facts` | The kinds of request |
//! | `job`, `driver` | A command's life: queues, retries, timeouts and resets |
//! | `bus` | The memory that the controller sees |

mod broker;
mod bus;
mod bytes;
mod driver;
mod facts;
mod files;
mod grant;
mod job;
mod link;
mod passthrough;
mod permission;
mod session;

pub use broker::Broker;
pub use grant::Grant;
pub use session::{Admission, open_session};

/// The CNTLID of the controller whose host the broker is.
pub const CONTROLLER: u16 = 0;

/// Why a request has not become a command.
enum Refusal {
    Errno(rustix::io::Errno),
    /// It is outside the grant.
    Denied,
    /// It has to wait for another.
    NotYet,
}

impl From<rustix::io::Errno> for Refusal {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Errno(errno)
    }
}

type Checked<T = ()> = Result<T, Refusal>;

fn require(condition: bool, otherwise: impl Into<Refusal>) -> Checked {
    if condition { Ok(()) } else { Err(otherwise.into()) }
}

#[expect(clippy::cast_possible_truncation, reason = "only 64-bit hosts are supported")]
const fn index(number: u64) -> usize {
    number as usize
}
