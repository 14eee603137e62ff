//! How a trace was replayed, for the report.

use std::fmt;

use serde::Serialize;

use crate::perf::tally::FlashBytes;

pub fn requests(count: u64) -> String {
    format!("{count} request{}", if count == 1 { "" } else { "s" })
}

/// One of the logs or traces that follow each other in a file.
#[derive(Serialize)]
pub struct Part {
    pub commands: u64,
    pub seconds: f64,
    pub write_amplification: Option<f64>,
    pub flash: Option<FlashBytes>,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {:.3} s", requests(self.commands), self.seconds)?;
        self.write_amplification.map_or(Ok(()), |it| write!(f, ", write amplification {it:.2}"))
    }
}

/// Each number is a count of requests.
#[derive(Default, Serialize)]
pub struct Replayed {
    pub format: &'static str,
    /// Whether requests arrived at times of their own.
    pub timed: bool,
    pub placed: u64,
    pub queued: u64,
    pub split: u64,
    pub unaligned: u64,
    pub wrapped: u64,
    pub skipped: u64,
    /// Whether the file ends in the middle of a line.
    pub unterminated: bool,
    pub parts: Vec<Part>,
}

impl Replayed {
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let counts = [
            (
                self.queued,
                "waited for room in the queue, and that is in the latency; --depth gives more",
            ),
            (self.split, "took several commands"),
            (self.unaligned, "had to be rounded to whole blocks"),
            (self.wrapped, "wrapped around the span"),
            (self.skipped, "had no blocks to read, write or trim, and went unsent"),
        ];
        let note = |(count, text)| (count > 0).then(|| format!("{} {text}", requests(count)));
        let cut = "the last line has no line ending, so the trace may have been cut short";
        counts.into_iter().filter_map(note).chain(self.unterminated.then(|| cut.into()))
    }
}
