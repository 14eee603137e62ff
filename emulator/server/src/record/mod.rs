//! Recordings of a drive: `nvmelab record`, and the `--record` of other commands.
//!
//! The drive only keeps totals, of which it gives a sample when asked. A [`Recorder`] makes a row of
//! each two samples and appends it to a CSV file, from which the Python package draws the page. In
//! real time it is [`Following`] a control socket; in virtual time its owner gives it the samples.

mod command;
mod following;
mod page;
mod recorder;
mod row;
mod table;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use nvmelab_config::Time;

pub use self::command::{CommandOptions, run, status_after};
pub use self::following::Following;
pub use self::recorder::Recorder;
use self::recorder::{Plan, USUAL_INTERVAL, interval};

// A doc comment here would become the description of each command that has these options.
#[derive(clap::Args)]
#[group(id = "recording_options")]
pub struct Options {
    /// Record the drive in this directory, as a CSV file and a page of plots
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
    /// With --record: the time between samples
    #[arg(long, value_name = "TIME", requires = "record", default_value = USUAL_INTERVAL, value_parser = interval)]
    record_interval: Time,
    /// With --record: what the plots call this recording [default: the directory's name]
    #[arg(long, value_name = "TEXT", requires = "record")]
    record_label: Option<String>,
    /// With --record: write no page, and so need no matplotlib
    #[arg(long, requires = "record")]
    no_page: bool,
}

impl Options {
    pub fn is_wanted(&self) -> bool {
        self.record.is_some()
    }

    /// Checks that the recording can be made, and claims its directory. `job` is a command line.
    pub fn prepare(&self, job: &[OsString]) -> Result<Option<Recorder>> {
        let prepare = |directory| {
            let (interval, label) = (self.record_interval, self.record_label.as_deref());
            Recorder::new(&Plan { directory, interval, label, job, has_page: !self.no_page })
        };
        self.record.as_deref().map(prepare).transpose()
    }
}
