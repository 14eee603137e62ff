//! Fetching a command's blocks from memory while the commands before it run.

use nvmelab_media::{Hint, Mark};
use nvmelab_spec::nvm::Opcode;
use nvmelab_spec::{Command, PAGE_SIZE};

use super::command::BlockCommand;
use crate::subsystem::namespace::{Contents, Namespace};
use crate::subsystem::namespaces::Namespaces;

/// The fetching leads by about so many bytes, which a core can have on their way at once. It is also
/// the most that is fetched for one command, since the processor follows a longer copy by itself.
const LEAD: usize = PAGE_SIZE;
/// Fetching more than this from a hole costs more than finding out that it is one.
const SHORT: usize = 1024;

/// What the commands of a burst will need. None of this changes what a host can see, so they need not
/// be valid.
#[derive(Default)]
pub struct Lookahead {
    /// One for each command.
    hints: Vec<Hint>,
    /// How many of those have been fetched.
    fetched: usize,
    /// The bytes that have been fetched for commands that have not yet begun.
    lead: usize,
}

impl Lookahead {
    #[inline]
    pub fn start(&mut self, namespaces: &mut Namespaces, commands: &[Command]) {
        (self.fetched, self.lead) = (0, 0);
        self.hints.clear();
        self.hints.extend(commands.iter().map(|command| {
            let hint = namespaces.hint_for(command).unwrap_or_default().first(LEAD);
            // Looking up a page takes longer than fetching from it, but several lookups can overlap.
            hint.first(1).fetch();
            hint
        }));
        // A burst is nearly always for one namespace.
        if let Some(nsid) = commands.first().map(|command| command.nsid)
            && let Ok(Some(Namespace { contents: Contents::Pairs(pairs), .. })) =
                namespaces.valid(nsid)
        {
            pairs.look_ahead(nsid, commands, |number, hint| {
                hint.first(1).fetch();
                self.hints[number] = hint.first(LEAD);
            });
        }
    }

    /// The command with this number in the burst is about to begin.
    #[inline]
    pub fn advance(&mut self, number: usize) {
        let Some(own) = self.hints.get(number).map(|hint| hint.length()) else { return };
        while self.lead < own + LEAD
            && let Some(hint) = self.hints.get(self.fetched)
        {
            hint.fetch();
            (self.fetched, self.lead) = (self.fetched + 1, self.lead + hint.length());
        }
        self.lead -= own;
    }
}

impl Namespaces {
    #[inline]
    fn hint_for(&self, command: &Command) -> Option<Hint> {
        let writes = match Opcode(command.opcode) {
            Opcode::Read => false,
            Opcode::Write => true,
            _ => return None,
        };
        let Some(Contents::Blocks(namespace)) = self.get(command.nsid).map(|it| &it.contents)
        else {
            return Some(hint_of(self.get_files(command.nsid)?.place_of(command)?, writes));
        };
        let BlockCommand { lba, count, .. } = command.into();
        let (store, blocks) = (&namespace.store, namespace.range(lba, count).ok()?);
        let data = store.place_of(&blocks);
        let is_written = || store.find(lba..lba + 1, Mark::Written, true).is_some();
        if writes && namespace.cache.size() > 0 {
            // The write cache reads what a write replaces, unless that gets another frame.
            return (!store.can_move(&blocks) && is_written()).then(|| Hint::of(data));
        }
        (data.len() <= SHORT || writes || is_written()).then(|| hint_of(data, writes))
    }
}

/// A long write goes round the caches, so only its page is looked up.
#[inline]
fn hint_of(data: &[u8], writes: bool) -> Hint {
    Hint::of(data).first(if writes && data.len() >= PAGE_SIZE { 1 } else { data.len() })
}
