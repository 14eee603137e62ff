//! fio's iolog, versions 2 and 3, as "Trace file format" in fio's manual describes them.
//!
//! A line is `[TIME] FILE ACTION [OFFSET LENGTH]`. fio ignores what follows, so a write may end in
//! `plid=N` and still be a line that fio replays.

use anyhow::{Context, Result, bail, ensure};

use super::request::{Request, Start, number, quoted, words};
use super::sink::Sink;
use crate::perf::tally::Operation;

/// The manual says that a wait of fewer microseconds is discarded.
const SHORTEST_WAIT: u64 = 100;

#[derive(Clone, Copy)]
enum Action {
    Request(Operation),
    Wait,
    /// It starts writeback from the page cache, and sends no command of its own.
    SyncFileRange,
    OnFile,
}

const ACTIONS: [(&[u8], Action); 10] = [
    (b"write", Action::Request(Operation::Write)),
    (b"read", Action::Request(Operation::Read)),
    (b"trim", Action::Request(Operation::Trim)),
    (b"sync", Action::Request(Operation::Flush)),
    (b"datasync", Action::Request(Operation::Flush)),
    (b"sync_file_range", Action::SyncFileRange),
    (b"wait", Action::Wait),
    (b"add", Action::OnFile),
    (b"open", Action::OnFile),
    (b"close", Action::OnFile),
];

pub struct Iolog {
    pub version: u8,
    /// The sum of the waits so far, in nanoseconds.
    waited: u64,
}

impl Iolog {
    /// None unless the line is a log's first.
    #[inline]
    pub fn begun_by(line: &[u8]) -> Result<Option<Self>> {
        if !split_word(line).0.eq_ignore_ascii_case(b"fio") {
            return Ok(None);
        }
        let line = line.to_ascii_lowercase();
        let [b"fio", b"version", version, b"iolog"] = words(&line).collect::<Vec<_>>()[..] else {
            return Ok(None);
        };
        let version = match version {
            b"2" => 2,
            b"3" => 3,
            _ => bail!("{} is no version that can be read; use 2 or 3", quoted(version)),
        };
        Ok(Some(Self { version, waited: 0 }))
    }

    #[inline]
    pub fn parse(&mut self, mut line: &[u8], sink: &mut Sink) -> Result<()> {
        let mut start = Start::After(self.waited);
        if self.version == 3 {
            let (time, rest) = split_word(line);
            let time = number(Some(time), "time, which version 3 has first")?;
            (start, line) = (Start::At(nanoseconds(time)?), rest);
        }
        let (file, action, rest) = split_at_action(line)?;
        let mut rest = words(rest);
        let operation = match action {
            Action::Request(operation) => operation,
            Action::Wait => return self.wait(number(rest.next(), "microseconds")?),
            Action::SyncFileRange => {
                sink.skipped += u64::from(sink.sources.number(file).is_some());
                return Ok(());
            }
            Action::OnFile => return Ok(()),
        };
        let Some(source) = sink.sources.number(file) else { return Ok(()) };
        let mut request = Request::new(start, operation, source, sink.line);
        if operation != Operation::Flush {
            request.offset = number(rest.next(), "offset")?;
            request.length = number(rest.next(), "length")?;
            for word in rest {
                ensure!(
                    request.place_by(word)?,
                    "{} follows the length, where only plid=N can; remove it",
                    quoted(word)
                );
            }
        }
        sink.push(request);
        Ok(())
    }

    fn wait(&mut self, microseconds: u64) -> Result<()> {
        ensure!(self.version == 2, "version 3 has times, and no wait; remove the line");
        if microseconds >= SHORTEST_WAIT {
            self.waited = self.waited.saturating_add(nanoseconds(microseconds)?);
        }
        Ok(())
    }
}

#[inline]
fn nanoseconds(microseconds: u64) -> Result<u64> {
    microseconds.checked_mul(1000).context("its time is too large; write microseconds")
}

/// The first word of some text that starts with one, and the text from the next word on.
#[inline]
fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    let end = text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len());
    (&text[..end], text[end..].trim_ascii_start())
}

/// fio writes a file's name as it is, even with spaces, so the name ends where an action is found.
#[inline]
fn split_at_action(line: &[u8]) -> Result<(&[u8], Action, &[u8])> {
    let (_, mut rest) = split_word(line);
    while !rest.is_empty() {
        let (word, after) = split_word(rest);
        if let Some((_, action)) = ACTIONS.iter().find(|(name, _)| word.eq_ignore_ascii_case(name))
        {
            return Ok((line[..line.len() - rest.len()].trim_ascii_end(), *action, after));
        }
        rest = after;
    }
    bail!(
        "{} is not a file and an action; use read, write, trim, sync, datasync, wait, add, open or \
         close",
        quoted(line)
    )
}
