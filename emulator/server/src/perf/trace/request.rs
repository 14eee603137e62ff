//! One request of a trace, and the pieces of text that both formats make it from.

use anyhow::{Context, Result, bail};

use crate::perf::tally::Operation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// It arrives at this time, in nanoseconds, whatever the device is doing.
    At(u64),
    /// It goes as soon as the queue has room, but not before this time.
    After(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub start: Start,
    pub operation: Operation,
    /// These two are in bytes.
    pub offset: u64,
    pub length: u64,
    pub fua: bool,
    /// As fio's option `plids` means it: an index under FDP, and otherwise a stream's identifier.
    pub plid: Option<u16>,
    /// The number of its file or device.
    pub source: usize,
    pub line: u64,
}

impl Request {
    pub fn new(start: Start, operation: Operation, source: usize, line: u64) -> Self {
        Self { start, operation, offset: 0, length: 0, fua: false, plid: None, source, line }
    }

    /// Takes `plid=N`, and returns false for any other word.
    #[inline]
    pub fn place_by(&mut self, word: &[u8]) -> Result<bool> {
        let Some((key, value)) = word.split_at_checked(5) else { return Ok(false) };
        if !key.eq_ignore_ascii_case(b"plid=") {
            return Ok(false);
        }
        if self.operation != Operation::Write {
            bail!("only a write can be placed; remove {}", quoted(word));
        }
        let plid = digits(value).and_then(|plid| plid.try_into().ok());
        self.plid = Some(plid.with_context(|| format!("{}: use 0 to 65535", quoted(word)))?);
        Ok(true)
    }
}

#[inline]
pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// A decimal number. Names in a trace need not be UTF-8, so its lines stay bytes.
#[inline]
pub fn digits(word: &[u8]) -> Option<u64> {
    let digit = |sum: u64, byte: &u8| {
        let digit = byte.checked_sub(b'0').filter(|digit| *digit < 10)?;
        sum.checked_mul(10)?.checked_add(digit.into())
    };
    word.iter().try_fold(0, digit).filter(|_| !word.is_empty())
}

#[inline]
pub fn number(word: Option<&[u8]>, what: &str) -> Result<u64> {
    let word = word.with_context(|| format!("it ends before its {what}; complete or remove it"))?;
    digits(word).with_context(|| {
        format!("{} cannot be its {what}; write a whole number in decimal digits", quoted(word))
    })
}

/// The start of some text, fit for a terminal.
pub fn quoted(text: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&text[..text.len().min(100)]))
}
