//! Snapshots, and recording and replaying for `nvmelab crash`. Each error says why not.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use nvmelab_config::{Choice, Percent, check_combination};

use super::Drive;
use super::power::PowerCut;
use crate::subsystem::power::Lost;
use crate::subsystem::power::recording::Recorder;

impl Drive {
    /// The pieces that the last power cut has taken.
    pub fn lost(&self) -> &[Lost] {
        &self.subsystem.past.lost
    }

    pub fn take_snapshot(&mut self, name: &str) -> Result<(), String> {
        self.subsystem.take_snapshot(name)
    }

    pub fn forget_snapshots(&mut self) {
        self.subsystem.forget_snapshots();
    }

    /// The power is off meanwhile, so that no host carries on over contents that it did not write.
    pub fn restore(&mut self, name: Option<&str>) -> Result<(), String> {
        let (nth, was_on) = (self.subsystem.find_snapshot(name)?, self.powered);
        self.cut_power(PowerCut { keep: Percent::whole(100), stay_off: true, seed: 1 })?;
        let outcome = self.subsystem.roll_back(nth);
        if was_on {
            self.power_on();
        }
        outcome
    }

    /// `output` is the file to which the workload prints.
    pub fn start_recording(&mut self, path: &Path, output: &Path) -> Result<Arc<Recorder>, String> {
        self.require_scratch()?;
        if self.rules.iter().any(|rule| rule.config.corrupt.is_some()) {
            return Err("a rule corrupts data, which a recording would not show; remove it".into());
        }
        check_combination(&self.config, [Choice::CrashRecording]).map_err(|error| error.problem)?;
        let recorder = Recorder::create(path, output, self.config.clone());
        let recorder = Arc::new(recorder.map_err(|error| format!("cannot record: {error}"))?);
        self.subsystem.set_recorder(Some(Arc::clone(&recorder)));
        Ok(recorder)
    }

    pub fn end_set_up(&mut self) -> Result<(), String> {
        self.subsystem.end_set_up()
    }

    pub fn stop_recording(&mut self) -> Result<(), String> {
        let recorder = self.subsystem.past.recorder.clone();
        self.subsystem.set_recorder(None);
        recorder.map_or(Ok(()), |recorder| recorder.finish())
    }

    /// Replaces the namespaces' contents by a crash state. The controllers are not reset.
    pub fn replay(
        &mut self,
        path: &Path,
        point: usize,
        lost: &BTreeSet<(usize, u64)>,
    ) -> Result<(), String> {
        self.require_scratch()?;
        self.subsystem.replay(&self.profile, path, point, lost)
    }

    fn require_scratch(&self) -> Result<(), String> {
        self.subsystem.syncer().map_or(Ok(()), |_| {
            Err("crash states would overwrite the drive's image or file; use a drive in memory"
                .into())
        })
    }
}
