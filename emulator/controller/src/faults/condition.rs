//! Faults of the whole drive: its health, read-only media and namespaces that go away.

use nvmelab_config::{Condition, ConfigError};
use nvmelab_spec::admin::Event;
use nvmelab_spec::identify::Csi;
use nvmelab_spec::log::CriticalWarning;
use nvmelab_spec::{Command, Status};

use crate::admin::namespaces::Change;
use crate::command_sets::Sets;
use crate::controller::Controller;
use crate::dispatch::Row;
use crate::error::{Failure, Result};
use crate::subsystem::health::SPARE_THRESHOLD;
use crate::subsystem::record::NamespaceRecord;

impl Controller {
    pub fn condition(&self) -> &Condition {
        &self.condition
    }

    /// The host gets the events and notices that it has asked for.
    pub fn set_condition(&mut self, new: Condition) -> std::result::Result<(), ConfigError> {
        new.validate()?;
        let missing = &self.condition.missing_namespaces;
        let changed: Vec<_> =
            missing.symmetric_difference(&new.missing_namespaces).copied().collect();
        let mut going = new.missing_namespaces.difference(missing);
        if let Some(nsid) = going.find(|nsid| self.subsystem.namespaces.get(**nsid).is_none()) {
            let problem = format!("there is no namespace {nsid}; name one that exists");
            return Err(ConfigError { key: "condition.missing_namespaces".into(), problem });
        }
        let (mut warned, was_read_only) = (Vec::new(), self.condition.read_only);
        self.as_each(|this| warned.push(this.wanted_warnings()));
        self.subsystem.namespaces.set_missing(&new.missing_namespaces);
        self.condition = new;
        self.choose_way();
        self.as_each(|this| this.announce_warnings(warned[usize::from(this.id())]));
        for nsid in changed {
            self.announce(nsid, Change::Attachment);
        }
        if self.condition.read_only != was_read_only {
            // Media that cannot be written cannot be rolled back either. A failing disk is
            // reported to the next Flush.
            self.subsystem.flush();
            let all = self.subsystem.namespaces.allocated();
            let stored = all.filter(|(_, namespace)| Sets::OF_STORAGE.contains(namespace.csi()));
            for nsid in stored.map(|(nsid, _)| nsid).collect::<Vec<_>>() {
                self.announce(nsid, Change::Attributes);
            }
        }
        Ok(())
    }

    /// Sets CSTS.CFS. Nothing more completes until a reset.
    pub fn fail_fatally(&mut self) {
        self.registers.csts.set_cfs(true);
    }

    pub(crate) fn critical_warning(&self) -> CriticalWarning {
        CriticalWarning::new()
            .with_spare(self.condition.available_spare < SPARE_THRESHOLD)
            .with_temperature(self.live.features.is_past_threshold(self.condition.kelvins()))
            .with_degraded(self.condition.degraded)
            .with_read_only(self.condition.read_only)
    }

    /// The warnings that are in force, and that the host wants to hear of.
    pub(crate) fn wanted_warnings(&self) -> u8 {
        u8::from(self.critical_warning()) & self.live.features.event_mask.smart()
    }

    /// Raises an event for each wanted warning that was not so before (Base §5.1.2).
    pub(crate) fn announce_warnings(&mut self, before: u8) {
        let new = CriticalWarning::from(self.wanted_warnings() & !before);
        let events = [
            (new.degraded() || new.read_only(), Event::RELIABILITY),
            (new.temperature(), Event::TEMPERATURE_THRESHOLD),
            (new.spare(), Event::SPARE_BELOW_THRESHOLD),
        ];
        events.into_iter().filter(|(due, _)| *due).for_each(|(_, event)| self.raise(event));
    }

    /// For NSATTR, which covers both the host's protection and the media's.
    pub(crate) fn is_write_protected(&self, record: &NamespaceRecord) -> bool {
        record.write_protected
            || (self.condition.read_only && Sets::OF_STORAGE.contains(record.shape.csi()))
    }

    #[inline]
    pub(crate) fn require_writable_media(
        &self,
        row: &Row,
        sqid: u16,
        command: &Command,
    ) -> Result<()> {
        if !(self.condition.read_only && row.writes_media()) {
            return Ok(());
        }
        let status = match (sqid, self.set_of(command)) {
            (0, _) | (_, Csi::KeyValue) => Status::WriteProtected,
            (_, Csi::Nvm | Csi::Zoned) => Status::ReadOnlyRange,
            _ => return Ok(()),
        };
        Err(Failure::new(status, "the media is read only"))
    }
}
