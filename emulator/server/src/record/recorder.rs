//! One recording: its directory, and the samples that go into it.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use nvmelab_config::Time;
use nvmelab_drive::Sample;
use serde::Serialize;
use serde_json::{Map, Value};

use super::page::{self, PAGE};
use super::row::{Rows, latencies_between, latency_cells};
use super::table::Table;

pub const USUAL_INTERVAL: &str = "100ms";
const SHORTEST_INTERVAL: Time = Time(1_000_000);
const SAMPLES: &str = "samples.csv";
const DETAILS: &str = "recording.json";

pub fn interval(text: &str) -> Result<Time, String> {
    let is_long_enough = |interval: &Time| *interval >= SHORTEST_INTERVAL;
    Some(text.parse()?).filter(is_long_enough).ok_or(format!("use at least {SHORTEST_INTERVAL}"))
}

pub struct Plan<'a> {
    pub directory: &'a Path,
    pub interval: Time,
    pub label: Option<&'a str>,
    /// The job's command line, if it is known.
    pub job: &'a [OsString],
    pub has_page: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Finished,
    /// The emulator has died, or stopped answering.
    DriveLost,
}

/// What the page says of a recording, beside its samples.
#[derive(Default, Serialize)]
struct Details {
    label: Option<String>,
    job: Vec<String>,
    model: String,
    /// In seconds since 1970. A recording in virtual time has none, so that it repeats exactly.
    started: Option<u64>,
    virtual_time: bool,
    /// None until the recording has ended.
    ending: Option<Ending>,
    /// Those of the whole recording, which cannot be had from the rows' percentiles.
    latency: Map<String, Value>,
}

pub struct Recorder {
    directory: PathBuf,
    pub(super) interval: u64,
    has_page: bool,
    details: Details,
    table: Table,
    rows: Rows,
    /// The first sample and the latest.
    ends: Option<(Sample, Sample)>,
}

impl Recorder {
    pub(super) fn new(plan: &Plan<'_>) -> Result<Self> {
        let Plan { directory, interval: Time(interval), label, job, has_page } = *plan;
        for file in [SAMPLES, DETAILS, PAGE].map(|name| directory.join(name)) {
            ensure!(
                file.symlink_metadata().is_err(),
                "{} exists, and a recording replaces nothing; remove it, or name another directory",
                file.display()
            );
        }
        if has_page {
            page::check()?;
        }
        let table = std::fs::create_dir_all(directory)
            .and_then(|()| Table::create(&directory.join(SAMPLES)))
            .with_context(|| format!("cannot record in {}", directory.display()))?;
        let job = job.iter().map(|word| word.to_string_lossy().into()).collect();
        let details = Details { label: label.map(Into::into), job, ..Default::default() };
        let (directory, rows) = (directory.into(), Rows::default());
        Ok(Self { directory, interval, has_page, details, table, rows, ends: None })
    }

    /// The time on the drive's clock at which the next sample is wanted.
    #[inline]
    pub fn due(&self) -> u64 {
        self.ends.as_ref().map_or(0, |(first, latest)| {
            latest.time_ns + self.interval - (latest.time_ns - first.time_ns) % self.interval
        })
    }

    /// The first sample starts the recording. Each that is later adds a row.
    pub fn add(&mut self, sample: Sample) -> Result<()> {
        let Some((first, latest)) = &mut self.ends else {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).ok();
            self.details.started = now.filter(|_| !sample.virtual_time).map(|now| now.as_secs());
            (self.details.model, self.details.virtual_time) =
                (sample.model.clone(), sample.virtual_time);
            self.ends = Some((sample.clone(), sample));
            return self.save_details();
        };
        if sample.time_ns > latest.time_ns {
            let row = self.rows.between(first.time_ns, latest, &sample)?;
            let path = || format!("cannot write {}", self.directory.join(SAMPLES).display());
            self.table.append(&row).with_context(path)?;
            *latest = sample;
        }
        Ok(())
    }

    fn save_details(&self) -> Result<()> {
        let path = self.directory.join(DETAILS);
        let draft = path.with_added_extension("new");
        let saved: io::Result<()> =
            std::fs::write(&draft, serde_json::to_string_pretty(&self.details)? + "\n")
                .and_then(|()| std::fs::rename(&draft, &path));
        let saved = saved.inspect_err(|_| drop(std::fs::remove_file(&draft)));
        saved.with_context(|| format!("cannot write {}", path.display()))
    }

    pub(super) fn remove(&self) {
        let _ = [SAMPLES, DETAILS].map(|name| std::fs::remove_file(self.directory.join(name)));
    }

    /// Draws the page, and says where it is.
    pub fn finish(self) -> Result<()> {
        self.end(Ending::Finished)
    }

    pub(super) fn end(mut self, ending: Ending) -> Result<()> {
        let ends = self.ends.as_ref().filter(|_| !self.table.is_empty());
        let (first, last) = ends.context("nothing was recorded, since the drive has gone")?;
        let cells = latency_cells(&latencies_between(first, last)?);
        let known = cells.into_iter().filter_map(|(name, value)| Some((name, value?.into())));
        (self.details.latency, self.details.ending) = (known.collect(), Some(ending));
        self.save_details()?;

        let seconds = (last.time_ns - first.time_ns) as f64 / 1e9;
        let (samples, page) = (self.directory.join(SAMPLES), self.directory.join(PAGE));
        let (samples, page) = (samples.display(), page.display());
        if !self.has_page {
            log::info!("recorded {seconds:.1} s in {samples}");
            return Ok(());
        }
        page::draw(&self.directory).with_context(|| {
            format!("`nvmelab record --plot` can draw {samples} later, but there is no page yet")
        })?;
        log::info!("recorded {seconds:.1} s in {samples} and {page}");
        Ok(())
    }
}

/// A recording that has no row leaves nothing that would stand in the way of the next.
impl Drop for Recorder {
    fn drop(&mut self) {
        if self.table.is_empty() {
            self.remove();
        }
    }
}
