//! The values of a controller's properties (Base §3.1.4).

use nvmelab_media::Ticket;
use nvmelab_spec::registers::{Aqa, Cc, Csts};

use crate::clock::Clock;

/// Pages of up to 64 KiB.
pub const MPSMAX: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    /// CC.EN was cleared. The admin queue's registers keep their values.
    Controller,
    /// A function-level or conventional reset, or a client that has left.
    Function,
    /// The host has written NSSR (Base §3.7.1).
    Subsystem,
    /// The power has come or gone.
    Power,
}

#[derive(Default)]
pub struct Registers {
    pub cc: Cc,
    pub csts: Csts,
    pub aqa: Aqa,
    pub asq: u64,
    pub acq: u64,
    /// Until then, CSTS.RDY reads as zero.
    pub ready_at: Option<u64>,
    /// The sync without which a shutdown is not complete.
    pub shutdown: Ticket,
}

impl Registers {
    pub fn reset(&mut self, kind: Reset, new_firmware: bool) {
        let csts = Csts::new().with_nssro(match kind {
            Reset::Controller | Reset::Function => self.csts.nssro(),
            Reset::Subsystem => !new_firmware,
            Reset::Power => false,
        });
        *self = match kind {
            Reset::Controller => Self { cc: Cc::new(), csts, ready_at: None, ..*self },
            _ => Self { csts, ..Self::default() },
        };
    }

    pub fn status(&self, clock: &Clock) -> Csts {
        self.csts.with_rdy(self.csts.rdy() && self.ready_at.is_none_or(|at| at <= clock.now()))
    }

    pub fn page_size(&self) -> usize {
        nvmelab_spec::PAGE_SIZE << self.cc.mps()
    }

    /// Ready, and neither failed nor shut down.
    pub fn is_running(&self) -> bool {
        self.csts.rdy() && !self.csts.cfs() && self.csts.shst() == 0
    }

    /// Why the controller cannot be enabled with these values, if it cannot.
    pub fn refusal(&self) -> Option<&'static str> {
        let page = self.page_size() as u64;
        [
            (self.cc.mps() > MPSMAX, "CC.MPS is above CAP.MPSMAX"),
            (![Cc::CSS_NVM, Cc::CSS_ALL].contains(&self.cc.css()), "CC.CSS is not supported"),
            (self.cc.ams() != 0, "CC.AMS is not round robin"),
            (self.aqa.asqs() == 0 || self.aqa.acqs() == 0, "AQA gives a queue only one entry"),
            (!(self.asq | self.acq).is_multiple_of(page), "ASQ or ACQ is not page aligned"),
        ]
        .into_iter()
        .find_map(|(applies, reason)| applies.then_some(reason))
    }
}
