//! What a run measured, as text or JSON. docs/reference/perf.md describes each member.

use std::fmt;
use std::io::{self, Write};

use anyhow::Result;
use nvmelab_config::Size;
use serde::Serialize;

use super::cores::Cores;
use super::job::Pattern;
use super::options::Options;
use super::replay::{Replayed, requests};
use super::subject::Subject;
use super::tally::{FlashBytes, Measured, Tally};
use crate::signals::is_stop_requested;

const MIB: f64 = 1_048_576.0;

#[derive(Serialize)]
pub struct Latency {
    pub mean: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    p99_9: f64,
    p99_99: f64,
    max: f64,
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mean, p50, p90, p99, p99_9, max, .. } = self;
        write!(
            f,
            "mean {mean:.1}, p50 {p50:.1}, p90 {p90:.1}, p99 {p99:.1}, p99.9 {p99_9:.1}, max {max:.1} µs"
        )
    }
}

/// The figures of one operation, or of all. If no time has passed, JSON has null for the rates.
#[derive(Serialize)]
pub struct Figures {
    commands: u64,
    pub iops: f64,
    bytes_per_second: f64,
    pub latency_us: Latency,
}

impl Figures {
    fn new(tally: &Tally, seconds: f64) -> Self {
        let at = |percentile| tally.percentile(percentile) as f64 / 1e3;
        Self {
            commands: tally.count(),
            iops: tally.count() as f64 / seconds,
            bytes_per_second: tally.bytes as f64 / seconds,
            latency_us: Latency {
                mean: tally.mean() / 1e3,
                p50: at(50.0),
                p90: at(90.0),
                p99: at(99.0),
                p99_9: at(99.9),
                p99_99: at(99.99),
                max: at(100.0),
            },
        }
    }

    fn rate(&self) -> String {
        match self.iops.is_finite() {
            true => format!("{:.0} IOPS, {:.0} MiB/s", self.iops, self.bytes_per_second / MIB),
            false => format!("{} in no time", self.commands),
        }
    }
}

#[derive(Serialize)]
pub struct Report {
    model: String,
    virtual_time: bool,
    doorbells: Option<&'static str>,
    pattern: Option<Pattern>,
    size: Option<u64>,
    depth: u16,
    queues: u16,
    threads: u16,
    span: u64,
    seconds: f64,
    #[serde(flatten)]
    pub all: Figures,
    reads: Option<Figures>,
    writes: Option<Figures>,
    trims: Option<Figures>,
    flushes: Option<Figures>,
    write_amplification: Option<f64>,
    flash: Option<FlashBytes>,
    replay: Option<Replayed>,
    pub memcpy_per_second: Option<f64>,
    /// The reads whose data was checked, with those that read the span back.
    pub verified: u64,
    /// Whether this run of `perf` wrote the span first.
    filled: bool,
    /// How many times it then overwrote the span at random.
    preconditioned: u16,
    /// Whether the preparation left data in the SLC cache.
    slc_in_use: bool,
    /// Whether a signal ended the measurement early.
    interrupted: bool,
    core_share: Option<f64>,
    cores: Cores,
    #[serde(skip)]
    has_holes_unasked: bool,
}

impl Report {
    pub fn new(options: &Options, subject: &Subject, measured: &Measured) -> Result<Self> {
        let (job, seconds) = (&subject.job, measured.elapsed.as_secs_f64());
        let mut all = Tally::new()?;
        measured.tallies.iter().try_for_each(|tally| all.add(tally))?;
        let [reads, writes, ..] = &measured.tallies;
        all.bytes = reads.bytes.saturating_add(writes.bytes);
        let figures = |tally: &Tally| (tally.count() > 0).then(|| Figures::new(tally, seconds));
        let [reads, writes, trims, flushes] = measured.tallies.each_ref().map(figures);
        let (is_real, has_pattern) = (!options.virtual_time, options.replay.is_none());
        Ok(Self {
            model: subject.driver.model(),
            virtual_time: options.virtual_time,
            doorbells: is_real.then(|| subject.doorbells()),
            pattern: has_pattern.then_some(job.pattern),
            size: has_pattern.then_some(job.size as u64),
            depth: job.depth,
            queues: subject.queues,
            threads: subject.threads,
            span: job.span as u64,
            seconds,
            all: Figures::new(&all, seconds),
            has_holes_unasked: reads.is_some() && !subject.is_filled && !options.no_fill,
            reads,
            writes,
            trims,
            flushes,
            write_amplification: measured.flash.and_then(FlashBytes::amplification),
            flash: measured.flash,
            replay: None,
            memcpy_per_second: None,
            verified: measured.verified,
            filled: subject.is_filled,
            preconditioned: options.precondition.unwrap_or(0),
            slc_in_use: false,
            interrupted: is_stop_requested(),
            core_share: is_real.then_some(measured.core_share),
            cores: subject.cores.clone(),
        })
    }

    pub fn with_memcpy(self, copies_per_second: f64) -> Self {
        Self { memcpy_per_second: Some(copies_per_second), ..self }
    }

    pub fn with_slc_in_use(self, slc_in_use: bool) -> Self {
        Self { slc_in_use, ..self }
    }

    pub fn with_replay(self, replayed: Replayed) -> Self {
        Self { replay: Some(replayed), ..self }
    }

    pub fn device(&self) -> String {
        let how = self.doorbells.map_or("in virtual time".into(), |it| format!("{it} doorbells"));
        format!("{}, {how}", self.model.escape_debug())
    }

    pub fn work(&self) -> String {
        let Self { depth, queues, threads, seconds, .. } = *self;
        let what = match (&self.replay, self.pattern.zip(self.size)) {
            (Some(replayed), _) => {
                let pace = if replayed.timed { "at their times, up to depth" } else { "at depth" };
                format!("{} from {}, {pace}", requests(self.all.commands), replayed.format)
            }
            (None, Some((pattern, size))) => format!("{} {} at depth", Size(size), name(pattern)),
            (None, None) => "at depth".into(),
        };
        let each = match (queues, threads) {
            (1, _) => String::new(),
            (_, 1) => format!(" in each of {queues} queues"),
            _ => format!(" in each of {queues} queues on {threads} threads"),
        };
        let decimals = if self.replay.is_some() { 3 } else { 1 };
        format!("{what} {depth}{each}, over {}, for {seconds:.decimals$} s", Size(self.span))
    }

    /// Why its figures may mislead.
    pub fn doubts(&self) -> impl Iterator<Item = String> {
        let unfilled = "the span was not filled, so reads may have met holes; add --fill";
        let crowded =
            "perf had to share its core; each of its threads and the server need an idle one";
        let instant = "no command took any time; for latencies, use a profile with [latency]";
        let slc = "the fill left data in the SLC cache; for an empty cache, add --no-fill";
        let doubts = [
            (self.interrupted, "a signal ended the run early"),
            (self.slc_in_use && self.writes.is_some(), slc),
            (self.has_holes_unasked, unfilled),
            (self.core_share.is_some_and(|share| share < 0.75), crowded),
            (self.all.latency_us.max == 0.0, instant),
        ];
        let doubts = doubts.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.into());
        doubts.chain(self.replay.iter().flat_map(Replayed::notes))
    }

    pub fn print(&self, json: bool) -> Result<()> {
        let mut out = io::stdout().lock();
        if json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(self)?)?);
        }
        writeln!(out, "device   {}\nwork     {}", self.device(), self.work())?;
        writeln!(out, "rate     {}\nlatency  {}", self.all.rate(), self.all.latency_us)?;
        let operations = [&self.reads, &self.writes, &self.trims, &self.flushes];
        for (title, figures) in ["reads", "writes", "trims", "flushes"].into_iter().zip(operations)
        {
            if let Some(figures) = figures.as_ref().filter(|it| it.commands < self.all.commands) {
                writeln!(out, "{title:<8} {}; {}", figures.rate(), figures.latency_us)?;
            }
        }
        if let Some((amplification, flash)) = self.write_amplification.zip(self.flash) {
            let [media, host] = [flash.media_bytes, flash.host_bytes].map(|it| it as f64 / MIB);
            writeln!(
                out,
                "flash    write amplification {amplification:.2}: {media:.1} MiB programmed for {host:.1} MiB written"
            )?;
        }
        let parts = self.replay.iter().map(|it| &it.parts).filter(|parts| parts.len() > 1);
        for (number, part) in (1..).zip(parts.flatten()) {
            writeln!(out, "part {number:<3} {part}")?;
        }
        if let Some(copies) = self.memcpy_per_second {
            let share = 100.0 * self.all.iops / copies;
            writeln!(
                out,
                "memcpy   {copies:.0} copies/s, of which the device reaches {share:.0}%"
            )?;
        }
        if self.verified > 0 {
            writeln!(out, "data     right in all {} reads", self.verified)?;
        }
        self.doubts().try_for_each(|doubt| writeln!(out, "note     {doubt}"))?;
        Ok(())
    }
}

fn name(pattern: Pattern) -> &'static str {
    match pattern {
        Pattern::Randread => "random reads",
        Pattern::Randwrite => "random writes",
        Pattern::Read => "sequential reads",
        Pattern::Write => "sequential writes",
        Pattern::Append => "sequential appends",
    }
}
