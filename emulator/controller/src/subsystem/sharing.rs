//! How a namespace stands towards the subsystem's controllers.

use nvmelab_config::{ANA_GROUPS, ControllerConfig, NamespaceConfig};
use serde::{Deserialize, Serialize};

use super::record::NamespaceRecord;
use crate::command_sets::Sets;
use crate::reservations;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Sharing {
    pub shared: bool,
    pub ana_group: u32,
    /// The record's `attached` is for controller 0.
    attached_to_second: bool,
}

impl Default for Sharing {
    fn default() -> Self {
        Self::new(false, 1)
    }
}

impl Sharing {
    pub fn new(shared: bool, ana_group: u32) -> Self {
        Self { shared, ana_group, attached_to_second: false }
    }

    /// Of a namespace in the profile.
    pub fn of(namespace: &NamespaceConfig, controller: &ControllerConfig) -> Self {
        let shared = namespace.is_shared(controller.count);
        Self { shared, ana_group: namespace.ana_group(), attached_to_second: shared }
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_sound(&self, config: &ControllerConfig) -> bool {
        (1..=ANA_GROUPS).contains(&self.ana_group)
            && (config.count > 1 || !(self.shared || self.attached_to_second))
    }
}

impl NamespaceRecord {
    #[inline]
    pub fn is_attached_to(&self, controller: u16) -> bool {
        if controller == 0 { self.attached } else { self.sharing.attached_to_second }
    }

    pub fn set_attached(&mut self, controller: u16, attached: bool) {
        let Self { attached: first, sharing, .. } = self;
        *(if controller == 0 { first } else { &mut sharing.attached_to_second }) = attached;
    }

    /// Whether it is attached as a namespace in the profile starts.
    pub fn has_first_attachments(&self) -> bool {
        self.attached && self.sharing.attached_to_second == self.sharing.shared
    }

    /// NMIC, RESCAP and ANAGRPID.
    pub fn multipath_fields(&self, config: &ControllerConfig) -> (u8, u8, u32) {
        let reservable = config.reservations && Sets::OF_STORAGE.contains(self.shape.csi());
        let rescap = if reservable { reservations::CAPABILITIES } else { 0 };
        (self.sharing.shared.into(), rescap, if config.ana { self.sharing.ana_group } else { 0 })
    }
}
