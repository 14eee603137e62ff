//! A namespace of keys and values.

use nvmelab_media::{Hint, Key, PairStore, Value};
use nvmelab_spec::kv::{KeyCdw11, Opcode};
use nvmelab_spec::{Command, Status};

use super::power::cache::Cache;
use super::power::pairs::{PairChange, ReplacedPairs};
use super::power::recording::Event;
use super::shape::PairShape;
use crate::error::{Result, require};

/// The 16 bytes in which a command has its key.
#[inline]
pub fn key_field(command: &Command) -> [u8; 16] {
    zerocopy::transmute!([command.cdw2, command.cdw3, command.cdw14, command.cdw15])
}

/// None if the command gives its key more than 16 bytes.
#[inline]
pub fn key_of(command: &Command) -> Option<Key> {
    Key::at_start_of(key_field(command), KeyCdw11::from(command.cdw11).length())
}

pub struct PairNamespace {
    pub shape: PairShape,
    pub store: PairStore,
    pub cache: Cache<PairChange>,
    /// One for each snapshot, oldest first.
    pub replaced: Vec<ReplacedPairs>,
}

impl PairNamespace {
    /// Starts to look up the keys of those commands that have its NSID. `found` gets the number of each
    /// that will read a value, and where that value probably is.
    pub fn look_ahead(
        &mut self,
        nsid: u32,
        commands: &[Command],
        mut found: impl FnMut(usize, Hint),
    ) {
        let keys = commands.iter().map(|command| key_of(command).filter(|_| command.nsid == nsid));
        let is_cached = self.cache.size() > 0;
        self.store.look_up(keys, |number, hint| match Opcode(commands[number].opcode) {
            Opcode::Retrieve => found(number, hint),
            Opcode::Store | Opcode::Delete if is_cached => found(number, hint),
            _ => {}
        });
    }

    pub fn flush(&mut self) {
        self.cache.note(|nsid| Event::Flush { nsid: Some(nsid), file: None });
        self.cache.flush();
        self.store.start_sync();
    }

    /// Fails unless a value of this length fits in the place of `old`.
    pub fn require_room(&self, old: Option<Value>, length: usize) -> Result<()> {
        let most = self.shape.kv_format.max_keys as usize;
        let allowed = old.is_some() || most == 0 || self.store.count() < most;
        require(allowed, Status::CapacityExceeded, "the format allows no more keys")?;
        require(self.store.has_room(old, length), Status::CapacityExceeded, "it is full")
    }
}
