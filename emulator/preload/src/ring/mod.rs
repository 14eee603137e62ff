//! The drive's entries in a program's io_uring.
//!
//! The program keeps its real ring. At each submission the drive's entries are taken out of it, and
//! the kernel gets the rest. Their completions are put into the ring with `IORING_OP_MSG_RING`, so
//! the kernel still sees to overflow, waiting, `poll` and eventfds.
//!
//! | Module | Job |
//! |---|---|
//! | `abi`, `tables` | The ring's memory, and what is registered with it |
//! | `entry`, `submit` | Understanding entries, and taking them out |
//! | `engine` | Running them, and their links |
//! | `mailbox`, `gate` | Completing them; links with the kernel's entries |
//! | `wait`, `pump` | Making progress in the program's calls, and between them |

pub mod abi;
mod engine;
mod entry;
mod gate;
mod mailbox;
mod pump;
pub mod submit;
pub mod tables;
pub mod wait;

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use abi::Handle;
use engine::Engine;
use tables::Tables;

type Rings = RwLock<BTreeMap<usize, Arc<Ring>>>;

struct Registry(UnsafeCell<Rings>);

// SAFETY: the cell is only written while the process has one thread.
unsafe impl Sync for Registry {}

static REGISTRY: Registry = Registry(UnsafeCell::new(RwLock::new(BTreeMap::new())));
/// How many rings with each hash use the drive. For the others, no lock is taken.
static INVOLVED: [AtomicU32; 251] = [const { AtomicU32::new(0) }; _];

fn rings() -> &'static Rings {
    // SAFETY: see `Registry`.
    unsafe { &*REGISTRY.0.get() }
}

fn involved(key: usize) -> &'static AtomicU32 {
    &INVOLVED[key % INVOLVED.len()]
}

/// For a new child. Its parent's threads are not in it, and may have held the locks.
pub fn forget_all() {
    // SAFETY: see `Registry`.
    unsafe { REGISTRY.0.get().write(Rings::default()) };
    INVOLVED.iter().for_each(|count| count.store(0, Ordering::Relaxed));
}

/// What the library keeps about a ring.
#[derive(Default)]
pub struct Ring(Mutex<State>);

#[derive(Default)]
pub struct State {
    pub tables: Tables,
    /// From the drive's first entry.
    engine: Option<Engine>,
    is_involved: bool,
}

impl State {
    pub fn change(&mut self, handle: Handle, change: impl FnOnce(&mut Tables)) {
        change(&mut self.tables);
        if let Some(engine) = &mut self.engine {
            engine.mailbox.follow(&self.tables);
        } else if self.tables.has_files() {
            self.involve(handle);
        }
    }

    /// Has [`Ring::involved`] find it from now on.
    fn involve(&mut self, handle: Handle) {
        if !std::mem::replace(&mut self.is_involved, true) {
            involved(handle.key()).fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn is_engaged(&self) -> bool {
        self.engine.is_some()
    }
}

impl Ring {
    pub fn find(handle: Handle) -> Option<Arc<Self>> {
        rings().read().unwrap_or_else(PoisonError::into_inner).get(&handle.key()).cloned()
    }

    #[inline]
    pub fn involved(handle: Handle) -> Option<Arc<Self>> {
        (involved(handle.key()).load(Ordering::Relaxed) > 0).then(|| Self::find(handle))?
    }

    pub fn of(handle: Handle) -> Arc<Self> {
        Self::find(handle).unwrap_or_else(|| {
            let mut rings = rings().write().unwrap_or_else(PoisonError::into_inner);
            Arc::clone(rings.entry(handle.key()).or_default())
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the tables of a ring without an engine through a call that moves its memory.
    pub fn moving<T>(handle: Handle, call: impl FnOnce() -> T) -> T {
        let tables = Self::find(handle).map(|ring| std::mem::take(&mut ring.lock().tables));
        Self::close(handle);
        let result = call();
        Self::of(handle).lock().change(handle, |own| *own = tables.unwrap_or_default());
        result
    }

    /// After this the ring's memory and the program's buffers are not touched.
    pub fn close(handle: Handle) {
        let ring = rings().write().unwrap_or_else(PoisonError::into_inner).remove(&handle.key());
        let Some(state) = ring.map(|ring| std::mem::take(&mut *ring.lock())) else { return };
        involved(handle.key()).fetch_sub(state.is_involved.into(), Ordering::Relaxed);
        if let Some(engine) = state.engine {
            engine.stop(handle);
        }
    }
}
