//! What a run measured, as text or JSON.

use std::io::{self, Write};

use anyhow::Result;
use nvmelab_config::Size;
use serde::Serialize;

use super::cores::Cores;
use super::job::Pattern;
use super::load::Measured;
use super::subject::Subject;

#[derive(Serialize)]
pub struct Latency {
    pub mean: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    p99_9: f64,
    max: f64,
}

#[derive(Serialize)]
pub struct Report {
    model: String,
    doorbells: &'static str,
    pattern: Pattern,
    size: u64,
    depth: u16,
    queues: u16,
    threads: u16,
    span: u64,
    seconds: f64,
    commands: u64,
    pub iops: f64,
    bytes_per_second: f64,
    pub latency_us: Latency,
    pub memcpy_per_second: f64,
    /// The reads whose data was checked, with those that read the span back.
    pub verified: u64,
    /// Whether this run of `perf` wrote the span first.
    filled: bool,
    core_share: f64,
    cores: Cores,
}

impl Report {
    pub fn new(subject: &Subject, measured: &Measured, memcpy_per_second: f64) -> Self {
        let job = &subject.job;
        let (latencies, seconds) = (&measured.latencies, measured.elapsed.as_secs_f64());
        let at = |percentile| latencies.value_at_percentile(percentile) as f64 / 1e3;
        let iops = latencies.len() as f64 / seconds;
        Self {
            model: subject.driver.model(),
            doorbells: subject.doorbells(),
            pattern: job.pattern,
            size: job.size as u64,
            depth: job.depth,
            queues: subject.queues,
            threads: subject.threads,
            span: job.span as u64,
            seconds,
            commands: latencies.len(),
            iops,
            bytes_per_second: iops * job.size as f64,
            latency_us: Latency {
                mean: latencies.mean() / 1e3,
                p50: at(50.0),
                p90: at(90.0),
                p99: at(99.0),
                p99_9: at(99.9),
                max: at(100.0),
            },
            memcpy_per_second,
            verified: measured.verified,
            filled: subject.is_filled,
            core_share: measured.core_share,
            cores: subject.cores.clone(),
        }
    }

    pub fn device(&self) -> String {
        format!("{}, {} doorbells", self.model.escape_debug(), self.doorbells)
    }

    pub fn work(&self) -> String {
        let Self { depth, queues, threads, seconds, .. } = *self;
        let order = if self.pattern.is_random() { "random" } else { "sequential" };
        let verb = match self.pattern {
            Pattern::Append => "appends",
            Pattern::Read | Pattern::Randread => "reads",
            Pattern::Write | Pattern::Randwrite => "writes",
        };
        let each = match (queues, threads) {
            (1, _) => String::new(),
            (_, 1) => format!(" in each of {queues} queues"),
            _ => format!(" in each of {queues} queues on {threads} threads"),
        };
        let (size, span) = (Size(self.size), Size(self.span));
        format!("{size} {order} {verb} at depth {depth}{each}, over {span}, for {seconds:.1} s")
    }

    /// Why its figures may mislead.
    pub fn doubts(&self) -> impl Iterator<Item = &'static str> {
        let unfilled = "the span was not filled, so reads may have met holes; add --fill";
        let crowded =
            "perf had to share its core; each of its threads and the server need an idle one";
        let doubts =
            [(self.pattern.reads() && !self.filled, unfilled), (self.core_share < 0.75, crowded)];
        doubts.into_iter().filter_map(|(holds, text)| holds.then_some(text))
    }

    pub fn print(&self, json: bool) -> Result<()> {
        let mut out = io::stdout().lock();
        if json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(self)?)?);
        }
        let Self { iops, memcpy_per_second: copies, verified, .. } = *self;
        let Latency { mean, p50, p90, p99, p99_9, max } = self.latency_us;
        writeln!(out, "device   {}\nwork     {}", self.device(), self.work())?;
        writeln!(
            out,
            "rate     {iops:.0} IOPS, {:.0} MiB/s",
            self.bytes_per_second / f64::from(1 << 20)
        )?;
        writeln!(
            out,
            "latency  mean {mean:.1}, p50 {p50:.1}, p90 {p90:.1}, p99 {p99:.1}, p99.9 {p99_9:.1}, max {max:.1} µs"
        )?;
        writeln!(
            out,
            "memcpy   {copies:.0} copies/s, of which the device reaches {:.0}%",
            100.0 * iops / copies
        )?;
        if verified > 0 {
            writeln!(out, "data     right in all {verified} reads")?;
        }
        self.doubts().try_for_each(|doubt| writeln!(out, "note     {doubt}"))?;
        Ok(())
    }
}
