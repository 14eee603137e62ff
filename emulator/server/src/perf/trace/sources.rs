//! The files or devices that a trace names, and which of them are replayed.

use anyhow::{Result, bail};

use super::request::quoted;

/// An error lists at most so many.
const LISTED: usize = 8;

pub struct Sources {
    /// A request's `source` is an index into this.
    names: Vec<Vec<u8>>,
    /// Whether the user has chosen the names. Otherwise they are taken as they come.
    are_chosen: bool,
    /// Those that have had a request replayed.
    used: Vec<usize>,
    passed_over: Vec<Vec<u8>>,
}

impl Sources {
    pub fn new(chosen: &[String]) -> Self {
        let mut names = Vec::new();
        for name in chosen.iter().map(|name| name.as_bytes().to_vec()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Self { are_chosen: !names.is_empty(), names, used: vec![], passed_over: vec![] }
    }

    /// How many share the span.
    pub fn shares(&self) -> usize {
        if self.are_chosen { self.names.len() } else { 1 }
    }

    /// None if the user has chosen others.
    #[inline]
    pub fn number(&mut self, name: &[u8]) -> Option<usize> {
        self.names.iter().position(|known| known == name).or_else(|| self.meet(name))
    }

    #[cold]
    fn meet(&mut self, name: &[u8]) -> Option<usize> {
        if !self.are_chosen {
            self.names.push(name.into());
            return Some(self.names.len() - 1);
        }
        if self.passed_over.len() < LISTED && !self.passed_over.iter().any(|it| it == name) {
            self.passed_over.push(name.into());
        }
        None
    }

    /// Which share of the span a request from this source goes to.
    #[inline]
    pub fn share(&mut self, source: usize) -> Result<usize> {
        if !self.used.contains(&source) {
            if let (false, Some(first)) = (self.are_chosen, self.used.first()) {
                let [first, second] = [*first, source].map(|it| quoted(&self.names[it]));
                bail!(
                    "the trace has requests for both {first} and {second}; name one with --source, \
                     or repeat --source to give each a share of the span"
                );
            }
            self.used.push(source);
        }
        Ok(if self.are_chosen { source } else { 0 })
    }

    /// Fails if the trace has ended without a request for a chosen name.
    pub fn check_all_used(&self) -> Result<()> {
        let unused = (0..self.names.len()).find(|source| !self.used.contains(source));
        if let Some(unused) = unused.filter(|_| self.are_chosen) {
            let others: Vec<_> = self.passed_over.iter().map(|name| quoted(name)).collect();
            let fix = match others.is_empty() {
                true => "leave it out".into(),
                false => format!("choose from {}", others.join(", ")),
            };
            bail!("the trace has no request for --source {}; {fix}", quoted(&self.names[unused]));
        }
        Ok(())
    }
}
