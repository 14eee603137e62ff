//! Fetching a command's blocks from memory while the commands before it run.

use nvmelab_media::{Hint, Mark};
use nvmelab_spec::nvm::Opcode;
use nvmelab_spec::{Command, PAGE_SIZE};

use super::command::BlockCommand;
use crate::subsystem::namespace::Contents;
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
    pub fn start(&mut self, namespaces: &Namespaces, commands: &[Command]) {
        (self.fetched, self.lead) = (0, 0);
        self.hints.clear();
        self.hints.extend(commands.iter().map(|command| {
            let hint = namespaces.hint_for(command).unwrap_or_default().first(LEAD);
            // Looking up a page takes longer than fetching from it, but several lookups can overlap.
            hint.first(1).fetch();
            hint
        }));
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
        let (data, is_written) = match self.get(command.nsid).map(|it| &it.contents) {
            Some(Contents::Blocks(namespace)) => {
                let BlockCommand { lba, count, .. } = command.into();
                let data = namespace.store.place_of(&namespace.range(lba, count).ok()?);
                let is_written =
                    || namespace.store.find(lba..lba + 1, Mark::Written, true).is_some();
                (data, data.len() <= SHORT || writes || is_written())
            }
            _ => (self.get_files(command.nsid)?.place_of(command)?, true),
        };
        // A long write goes round the caches, so only its page is looked up.
        let wanted = if writes && data.len() >= PAGE_SIZE { 1 } else { data.len() };
        is_written.then(|| Hint::of(&data[..wanted]))
    }
}
