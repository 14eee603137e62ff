//! Asymmetric Namespace Access reporting (Base §8.1.1). States change only on request.

use std::collections::BTreeMap;

use nvmelab_config::ANA_GROUPS;
use nvmelab_spec::admin::Event;
use nvmelab_spec::log::LogCdw10;
use nvmelab_spec::multipath::{AnaDescriptor, AnaHeader};
use nvmelab_spec::{Command, Status};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use crate::controller::Controller;
use crate::error::{Failure, Result};
use crate::subsystem::record::NamespaceRecord;

pub const TRANSITION_SECONDS: u8 = 10;

/// The numbers are those of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum AnaState {
    #[default]
    Optimized = 0x1,
    NonOptimized = 0x2,
    Inaccessible = 0x3,
    PersistentLoss = 0x4,
    Change = 0xf,
}

impl AnaState {
    pub(crate) fn require_path(self) -> Result<()> {
        let status = match self {
            Self::Optimized | Self::NonOptimized => return Ok(()),
            Self::Inaccessible => Status::AnaInaccessible,
            Self::PersistentLoss => Status::AnaPersistentLoss,
            Self::Change => Status::AnaTransition,
        };
        // Do Not Retry would speak for every controller, and Linux would not fail over.
        Err(Failure { do_not_retry: Some(false), ..Failure::new(status, "see the ANA log") })
    }
}

/// One controller's, by group. They outlast resets and power cuts.
#[derive(Default)]
pub struct AnaStates([AnaState; ANA_GROUPS as usize]);

impl AnaStates {
    #[inline]
    pub fn of(&self, namespace: &NamespaceRecord) -> AnaState {
        self.0[namespace.sharing.ana_group as usize - 1]
    }

    /// A figure of capacity as Identify gives it, which is zero if the namespace is out of reach.
    pub fn capacity(&self, namespace: &NamespaceRecord, figure: u64) -> u64 {
        match self.of(namespace) {
            AnaState::Inaccessible | AnaState::PersistentLoss => 0,
            _ => figure,
        }
    }
}

/// By group: its state, and the NSIDs that are attached.
type Listing = BTreeMap<u32, (AnaState, Vec<u32>)>;

/// With how often it, and each group in it, has changed since the controller was enabled.
#[derive(Default)]
pub struct AnaLog {
    listing: Listing,
    changes: u64,
    group_changes: BTreeMap<u32, u64>,
}

#[derive(Serialize)]
pub struct AnaRow {
    controller: u16,
    group: u32,
    state: AnaState,
    namespaces: Vec<u32>,
}

impl Controller {
    fn survey_ana(&self) -> Listing {
        let mut listing = Listing::new();
        for (nsid, namespace) in self.subsystem.namespaces.attached() {
            let (state, nsids) = listing.entry(namespace.record.sharing.ana_group).or_default();
            *state = self.ana.of(&namespace.record);
            nsids.push(nsid);
        }
        listing
    }

    pub(crate) fn start_ana_log(&mut self) {
        self.live.ana_log = AnaLog { listing: self.survey_ana(), ..Default::default() };
    }

    /// Returns whether the log has changed.
    pub(crate) fn update_ana_log(&mut self) -> bool {
        let (new, log) = (self.survey_ana(), &mut self.live.ana_log);
        for group in (1..=ANA_GROUPS).filter(|group| log.listing.get(group) != new.get(group)) {
            *log.group_changes.entry(group).or_default() += 1;
        }
        let changed = log.listing != new;
        (log.listing, log.changes) = (new, log.changes + u64::from(changed));
        changed
    }

    /// Gives a state, if there is one, to one group or all, on one controller or all. Returns those
    /// that are named, or else that have namespaces. An error says why not.
    pub fn change_ana(
        &mut self,
        controller: Option<u16>,
        group: Option<u32>,
        state: Option<AnaState>,
    ) -> std::result::Result<Vec<AnaRow>, String> {
        if !self.config.ana {
            return Err("the drive has no ANA; start it with controller.ana = true".into());
        }
        controller.map_or(Ok(()), |id| self.config.check_controller(id))?;
        if let Some(group) = group.filter(|group| !(1..=ANA_GROUPS).contains(group)) {
            return Err(format!("there is no ANA group {group}; use 1 to {ANA_GROUPS}"));
        }
        let (groups, mut rows) = (group.map_or(1..=ANA_GROUPS, |only| only..=only), Vec::new());
        for id in controller.map_or(self.config.controllers(), |only| only..only + 1) {
            self.as_controller(id, |this| {
                let mut listing = this.survey_ana();
                for number in groups.clone() {
                    let current = &mut this.ana.0[number as usize - 1];
                    *current = state.unwrap_or(*current);
                    let (_, namespaces) = listing.remove(&number).unwrap_or_default();
                    if group.is_some() || !namespaces.is_empty() {
                        let state = *current;
                        rows.push(AnaRow { controller: id, group: number, state, namespaces });
                    }
                }
                let changed = this.is_running() && this.update_ana_log();
                if changed && this.live.features.event_mask.ana_change() {
                    this.raise(Event::ANA_CHANGED);
                }
            });
        }
        Ok(rows)
    }
}

pub fn log(controller: &mut Controller, command: &Command) -> Result<Vec<u8>> {
    let AnaLog { listing, changes, group_changes } = &controller.live.ana_log;
    let (descriptors, bare) =
        (listing.len().try_into().unwrap_or(0), LogCdw10::from(command.cdw10).lsp() & 1 == 1);
    let mut page =
        AnaHeader { changes: *changes, descriptors, ..Default::default() }.as_bytes().to_vec();
    for (&group, (state, nsids)) in listing {
        let listed = if bare { &[] } else { &nsids[..] };
        let descriptor = AnaDescriptor {
            group,
            members: listed.len().try_into().unwrap_or(0),
            changes: 1 + group_changes.get(&group).unwrap_or(&0),
            state: *state as u8,
            ..Default::default()
        };
        page.extend([descriptor.as_bytes(), listed.as_bytes()].concat());
    }
    Ok(page)
}
