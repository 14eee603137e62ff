//! A second controller in the subsystem, and what decides whether one may use a namespace.
//!
//! [`Controller`] is the whole drive as one controller sees it. What belongs to the other is parked,
//! and selecting that one swaps the two, so handlers need not know that there is another.

pub mod access;
pub mod ana;

use std::mem::swap;

use self::ana::AnaStates;
use crate::controller::{Controller, Live};
use crate::error_log::ErrorLog;
use crate::registers::Registers;

/// The fields of a [`Controller`] that each controller has to itself.
pub struct Parked {
    pub registers: Registers,
    pub live: Live,
    errors: ErrorLog,
    telemetry: Vec<u8>,
    ana: AnaStates,
    all_sets: bool,
}

impl Parked {
    pub fn new(live: Live) -> Self {
        let (registers, errors, telemetry, ana) = Default::default();
        Self { registers, live, errors, telemetry, ana, all_sets: true }
    }
}

impl Controller {
    /// The CNTLID of the selected controller.
    #[inline]
    pub fn id(&self) -> u16 {
        self.subsystem.namespaces.viewer
    }

    /// Turns to one of the profile's controllers. Whatever host is passed next must be that one's.
    #[inline]
    pub fn select(&mut self, id: u16) {
        if id != self.id() {
            self.switch();
        }
    }

    #[inline(never)]
    fn switch(&mut self) {
        let Some(other) = &mut self.other else { return };
        swap(&mut self.registers, &mut other.registers);
        swap(&mut self.live, &mut other.live);
        swap(&mut self.errors, &mut other.errors);
        swap(&mut self.telemetry, &mut other.telemetry);
        swap(&mut self.ana, &mut other.ana);
        swap(&mut self.subsystem.namespaces.all_sets, &mut other.all_sets);
        self.subsystem.namespaces.viewer ^= 1;
        // Sanitize Config is the subsystem's.
        self.live.features.warn_of_deallocation = other.live.features.warn_of_deallocation;
    }

    /// Runs `work` as that controller. It has no host, so completions wait for its next turn.
    pub(crate) fn as_controller<T>(&mut self, id: u16, work: impl FnOnce(&mut Self) -> T) -> T {
        let selected = self.id();
        self.select(id);
        let result = work(self);
        self.select(selected);
        result
    }

    /// Likewise as each in turn.
    pub(crate) fn as_each(&mut self, mut work: impl FnMut(&mut Self)) {
        self.config.controllers().for_each(|id| self.as_controller(id, &mut work));
    }

    /// Each controller's, with its CNTLID.
    pub(crate) fn lives(&self) -> impl Iterator<Item = (u16, &Live)> {
        self.config.controllers().map(|id| match &self.other {
            Some(other) if id != self.id() => (id, &other.live),
            _ => (id, &self.live),
        })
    }

    pub(crate) fn other_is_running(&self) -> bool {
        self.other.as_ref().is_some_and(|other| other.registers.is_running())
    }
}
