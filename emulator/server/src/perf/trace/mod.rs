//! Reading a trace, a line at a time. Its first line tells its format.

mod blkparse;
mod iolog;
mod request;
mod sink;
mod sources;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use self::blkparse::Blkparse;
use self::iolog::Iolog;
use self::request::quoted;
pub use self::request::{Request, Start};
pub use self::sink::Entry;
use self::sink::Sink;
use self::sources::Sources;

/// It has room for the longest path, and the rest of a line.
const LONGEST_LINE: u64 = 8192;
const BUFFER: usize = 64 << 10;
/// Several processors' events may be a little out of order. A longer step back is a mistake.
const DISORDER: u64 = 1_000_000_000;
/// A year, in nanoseconds.
const LONGEST_PART: u64 = 365 * 86400 * 1_000_000_000;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

enum Format {
    Unknown,
    Iolog(Iolog),
    Blkparse(Blkparse),
}

pub struct Trace {
    name: String,
    input: BufReader<Box<dyn Read>>,
    line: Vec<u8>,
    format: Format,
    sink: Sink,
    /// The time of the part's first request, and the latest time so far.
    times: Option<(u64, u64)>,
    has_requests: bool,
    /// Whether the latest line lacked a line ending.
    is_unterminated: bool,
}

impl Trace {
    /// `sources` are the files or devices to replay, or empty if the trace has only one.
    pub fn open(path: &Path, sources: &[String]) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::new("standard input".into(), Box::new(io::stdin()), sources));
        }
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("--replay: cannot read {name}"))?;
        Ok(Self::new(name, Box::new(file), sources))
    }

    fn new(name: String, input: Box<dyn Read>, sources: &[String]) -> Self {
        let (sources, entries) = (Sources::new(sources), Default::default());
        Self {
            name,
            input: BufReader::with_capacity(BUFFER, input),
            line: Vec::new(),
            format: Format::Unknown,
            sink: Sink { line: 0, sources, entries, skipped: 0 },
            times: None,
            has_requests: false,
            is_unterminated: false,
        }
    }

    pub fn format(&self) -> &'static str {
        match &self.format {
            Format::Iolog(Iolog { version: 2, .. }) => "a fio version 2 iolog",
            Format::Iolog(_) => "a fio version 3 iolog",
            Format::Blkparse(Blkparse { action: Some(b'Q'), .. }) => "blkparse's Q events",
            Format::Blkparse(_) => "blkparse's D events",
            Format::Unknown => "an empty file",
        }
    }

    /// Into how many equal shares the span is divided.
    pub fn shares(&self) -> usize {
        self.sink.sources.shares()
    }

    pub fn skipped(&self) -> u64 {
        self.sink.skipped
    }

    pub fn is_unterminated(&self) -> bool {
        self.is_unterminated
    }

    /// Names a line, for an error.
    pub fn place(&self, line: u64) -> String {
        format!("{}, line {line}", self.name)
    }

    /// A request's `source` is its share of the span, and its time counts from its part's start.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Entry>> {
        loop {
            match self.sink.entries.pop_front() {
                Some(Entry::Request(request)) => {
                    let settled = self.settle(request).with_context(|| self.place(request.line));
                    return settled.map(|request| Some(Entry::Request(request)));
                }
                Some(Entry::NextPart) => {
                    self.times = None;
                    return Ok(Some(Entry::NextPart));
                }
                None if self.read_line().with_context(|| self.place(self.sink.line))? => {}
                None if self.sink.entries.is_empty() => {
                    return self.check_end().with_context(|| self.name.clone()).map(|()| None);
                }
                None => {}
            }
        }
    }

    #[inline]
    fn settle(&mut self, request: Request) -> Result<Request> {
        self.has_requests = true;
        let start = match request.start {
            Start::At(time) => {
                let (first, latest) = self.times.get_or_insert((time, time));
                ensure!(
                    time >= latest.saturating_sub(DISORDER),
                    "its time is over a second before an earlier line's; sort the trace by time"
                );
                *latest = time.max(*latest);
                Start::At(*latest - *first)
            }
            after => after,
        };
        let (Start::At(time) | Start::After(time)) = start;
        ensure!(time <= LONGEST_PART, "it is over a year into the trace; check the unit of times");
        Ok(Request { start, source: self.sink.sources.share(request.source)?, ..request })
    }

    fn check_end(&self) -> Result<()> {
        self.sink.sources.check_all_used()?;
        ensure!(self.has_requests, "it has no request; give a trace of reads, writes or trims");
        Ok(())
    }

    /// Parses a line, and returns false if there was none.
    #[inline]
    fn read_line(&mut self) -> Result<bool> {
        let Self { input, line, format, sink, is_unterminated, .. } = self;
        line.clear();
        sink.line += 1;
        let length = input.take(LONGEST_LINE).read_until(b'\n', line)? as u64;
        if length == 0 {
            format.finish(sink);
            return Ok(false);
        }
        *is_unterminated = !line.ends_with(b"\n");
        if let Format::Unknown = format {
            check_is_text(line)?;
        }
        ensure!(length < LONGEST_LINE, "it is over 8 KiB long; give a text file of lines");
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
        if !matches!(line, [] | [b'#', ..]) {
            format.parse(line, sink)?;
        }
        Ok(true)
    }
}

impl Format {
    #[inline]
    fn parse(&mut self, line: &[u8], sink: &mut Sink) -> Result<()> {
        if let Some(iolog) = Iolog::begun_by(line)? {
            self.follow_with(Self::Iolog(iolog), sink);
            return Ok(());
        }
        match self {
            Self::Iolog(iolog) => iolog.parse(line, sink),
            Self::Blkparse(blkparse) if !blkparse.is_followed_by(line) => {
                blkparse.parse(line, sink)
            }
            _ if blkparse::event(line).is_some() => {
                self.follow_with(Self::Blkparse(Blkparse::default()), sink);
                self.parse(line, sink)
            }
            _ if blkparse::names_input(line) => Ok(()),
            _ => bail!(
                "{} begins no trace; give a fio iolog, which starts with \"fio version 3 iolog\" \
                 or 2, or the default output of blkparse",
                quoted(line)
            ),
        }
    }

    fn finish(&mut self, sink: &mut Sink) {
        if let Self::Blkparse(blkparse) = self {
            blkparse.finish(sink);
        }
    }

    fn follow_with(&mut self, next: Self, sink: &mut Sink) {
        self.finish(sink);
        if !matches!(std::mem::replace(self, next), Self::Unknown) {
            sink.entries.push_back(Entry::NextPart);
        }
    }
}

/// Names the fix for the files that are most often given in the place of a trace's text.
fn check_is_text(start: &[u8]) -> Result<()> {
    match start {
        [_, 0x74, 0x61, 0x65, ..] | [0x65, 0x61, 0x74, ..] if start.contains(&0) => {
            bail!("this is blktrace's binary output; give the text that `blkparse -i FILE` prints")
        }
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            bail!("the file is compressed; unpack it into a pipe, and use --replay -")
        }
        _ if start.contains(&0) => {
            bail!("the file is not plain text; give a fio iolog or blkparse's output, as UTF-8")
        }
        _ => Ok(()),
    }
}
