//! Two devices in alternating runs. A machine's speed drifts, so each ratio is from one round.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nvmelab_host::Driver;
use serde::Serialize;

use super::cores::Cores;
use super::memcpy;
use super::options::Options;
use super::report::Report;
use super::server::{Paused, Server};
use super::subject::Subject;
use super::tally::Measured;

#[derive(Serialize)]
struct Spread {
    median: f64,
    least: f64,
    most: f64,
}

impl Spread {
    /// There is at least one value.
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Self { median, least: values[0], most: values[last] }
    }

    fn show(&self, decimals: usize, unit: &str) -> String {
        let Self { median, least, most } = self;
        format!("{median:.decimals$} {unit} ({least:.decimals$} to {most:.decimals$})")
    }
}

#[derive(Serialize)]
struct Side {
    iops: Spread,
    mean_latency_us: Spread,
    runs: Vec<Report>,
}

#[derive(Serialize)]
struct Comparison {
    device: Side,
    against: Side,
    /// The device's IOPS over the other's.
    ratio: Spread,
    memcpy_per_second: Spread,
}

/// One of the two devices, and its runs so far.
struct Contender {
    name: String,
    subject: Subject,
    server: Option<Server>,
    paused: Option<Paused>,
    /// Its server's time on a core while the other device was measured, and how long that was.
    waiting: [Duration; 2],
    runs: Vec<Report>,
}

impl Contender {
    fn new(name: String, subject: Subject) -> Self {
        let server = Server::of(&subject.driver);
        Self { name, subject, server, paused: None, waiting: Default::default(), runs: vec![] }
    }

    fn pause(&mut self, wanted: bool) -> Result<()> {
        self.paused = self.server.filter(|_| wanted).map(Server::pause).transpose()?;
        Ok(())
    }

    fn take_turn(&mut self, options: &Options, other: &mut Self) -> Result<Measured> {
        self.paused = None;
        let cpu_time = || other.server.and_then(Server::cpu_time).unwrap_or_default();
        let (started, before) = (Instant::now(), cpu_time());
        let name = || self.name.clone();
        let mut measured = self.subject.measure(options.duration()).with_context(name)?;
        self.subject.read_back(&mut measured).with_context(name)?;
        other.waiting[0] += cpu_time().saturating_sub(before);
        other.waiting[1] += started.elapsed();
        self.pause(options.pause)?;
        Ok(measured)
    }

    fn into_side(self) -> Side {
        let runs = self.runs;
        let mean_latency_us = Spread::of(runs.iter().map(|run| run.all.latency_us.mean));
        Side { iops: Spread::of(runs.iter().map(|run| run.all.iops)), mean_latency_us, runs }
    }
}

pub fn run(options: &Options, subject: Subject, other: Driver, against: &Path) -> Result<()> {
    let cores = Cores { emulator: vec![], ..subject.cores.clone() };
    let other = Subject::new(options, other, cores, Some(&subject.job)).context("--against")?;
    let name = options.socket.as_ref().unwrap_or(&options.profile).display().to_string();
    let mut first = Contender::new(name, subject);
    let mut second = Contender::new(against.display().to_string(), other);
    let apart = first.server.zip(second.server).map(|(first, second)| first != second);
    ensure!(
        !options.pause || apart == Some(true),
        "--pause needs a process for each device, in this PID namespace; leave it out"
    );
    second.pause(options.pause)?;
    first.subject.prepare(options, options.fills()).with_context(|| first.name.clone())?;
    first.pause(options.pause)?;
    second.paused = None;
    second.subject.prepare(options, options.fill).with_context(|| second.name.clone())?;
    second.pause(options.pause)?;

    for round in 0..options.rounds {
        // They take turns to go first.
        let (early, late) =
            if round % 2 == 0 { (&mut first, &mut second) } else { (&mut second, &mut first) };
        let measured = [early.take_turn(options, late)?, late.take_turn(options, early)?];
        let copies = memcpy::rate(&early.subject.job, options.duration())?;
        for (contender, measured) in [early, late].into_iter().zip(measured) {
            let report = Report::new(options, &contender.subject, &measured)?;
            contender.runs.push(report.with_memcpy(copies));
        }
    }
    for Contender { name, waiting: [busy, all], .. } in [&first, &second] {
        if apart == Some(true) && *busy > *all / 4 {
            log::warn!(
                "{name} kept a core busy during the other's runs; if cores are few, add --pause"
            );
        }
    }
    let (device, against) = (first.into_side(), second.into_side());
    let rounds = device.runs.iter().zip(&against.runs);
    let ratio = Spread::of(rounds.map(|(own, other)| own.all.iops / other.all.iops));
    let memcpy_per_second = Spread::of(device.runs.iter().filter_map(|run| run.memcpy_per_second));
    Comparison { device, against, ratio, memcpy_per_second }.print(options.json)
}

impl Comparison {
    fn print(&self, json: bool) -> Result<()> {
        let mut out = io::stdout().lock();
        if json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(self)?)?);
        }
        let runs = &self.device.runs;
        writeln!(out, "work     {}", runs[0].work())?;
        writeln!(out, "rounds   {}; each figure is their median (least to most)", runs.len())?;
        for (title, side) in [("device ", &self.device), ("against", &self.against)] {
            let (rate, latency) = (side.iops.show(0, "IOPS"), side.mean_latency_us.show(1, "µs"));
            writeln!(
                out,
                "{title}  {}\n         {rate}, mean latency {latency}",
                side.runs[0].device()
            )?;
            let doubts: BTreeSet<_> = side.runs.iter().flat_map(Report::doubts).collect();
            doubts.iter().try_for_each(|doubt| writeln!(out, "         note: {doubt}"))?;
        }
        writeln!(out, "ratio    {}", self.ratio.show(2, "times the other's rate"))?;
        writeln!(out, "memcpy   {}", self.memcpy_per_second.show(0, "copies/s"))?;
        let verified: u64 = runs.iter().chain(&self.against.runs).map(|run| run.verified).sum();
        if verified > 0 {
            writeln!(out, "data     right in all {verified} reads")?;
        }
        Ok(())
    }
}
