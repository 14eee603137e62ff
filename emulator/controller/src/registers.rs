//! BAR0: properties (Base §3.1.4), and enabling and shutting down (Base §3.5, §3.6).

use std::time::{Duration, Instant};

use nvmelab_config::{Ready, Revision};
use nvmelab_media::Ticket;
use nvmelab_spec::command::{dwords, qword};
use nvmelab_spec::registers::{Aqa, Cap, Cc, Csts, DOORBELLS, RESET_SUBSYSTEM, Register};

use crate::controller::{Controller, Reset};
use crate::doorbell;
use crate::host::{Host, Trouble, Unreachable};
use crate::queue::{CompletionQueue, SubmissionQueue};

/// Pages of up to 64 KiB.
const MPSMAX: u8 = 4;
/// In half seconds. Enabling is immediate; this allows for a busy machine.
const READY_TIMEOUT: u8 = 20;
const QUEUE_BASE_MASK: u64 = !0xfff;

#[derive(Default)]
pub struct Registers {
    pub cc: Cc,
    pub csts: Csts,
    aqa: Aqa,
    asq: u64,
    acq: u64,
    /// Until then, CSTS.RDY reads as zero.
    ready_at: Option<Instant>,
    /// The sync without which a shutdown is not complete.
    shutdown: Ticket,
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

    fn status(&self) -> Csts {
        self.csts.with_rdy(self.csts.rdy() && self.ready_at.is_none_or(|at| at <= Instant::now()))
    }

    pub fn page_size(&self) -> usize {
        nvmelab_spec::PAGE_SIZE << self.cc.mps()
    }

    /// Ready, and neither failed nor shut down.
    pub fn is_running(&self) -> bool {
        self.csts.rdy() && !self.csts.cfs() && self.csts.shst() == 0
    }

    /// Why the controller cannot be enabled with these values, if it cannot.
    fn refusal(&self) -> Option<&'static str> {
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

impl Controller {
    /// Reads BAR0 at any width. Reserved registers and doorbells read as zero.
    pub fn read_register(&self, offset: u64, data: &mut [u8]) {
        for (byte, at) in data.iter_mut().zip(offset..) {
            *byte = self.read_dword(Register(at & !3)).to_le_bytes()[(at & 3) as usize];
        }
    }

    /// Writes BAR0. Anything but whole, aligned dwords is undefined (PCIe §3.1.2), and ignored.
    pub fn write_register(&mut self, host: &dyn Host, offset: u64, data: &[u8]) {
        let (values, rest) = data.as_chunks();
        if !offset.is_multiple_of(4) || !rest.is_empty() || !self.powered {
            return;
        }
        for (value, at) in values.iter().zip((offset..).step_by(4)) {
            let value = u32::from_le_bytes(*value);
            match at.checked_sub(DOORBELLS) {
                Some(offset) => self.write_doorbell(host, offset / 4, value),
                None => self.write_dword(host, Register(at), value),
            }
        }
    }

    fn cap(&self) -> Cap {
        Cap::new()
            .with_mqes(u16::try_from(self.config.queue_entries - 1).unwrap_or(u16::MAX))
            .with_cqr(true)
            .with_to(READY_TIMEOUT)
            .with_nssrs(self.config.subsystem_reset)
            .with_ncss(true)
            .with_iocss(true)
            .with_mpsmax(MPSMAX)
            .with_crwms(self.config.version != Revision::V1_4)
    }

    /// A shutdown has no status to fail with, so a failed sync makes it fatal.
    fn status(&self) -> Csts {
        let csts = self.registers.status();
        match self.sync_outcome(self.registers.shutdown) {
            _ if csts.shst() == 0 => csts,
            Some(Ok(())) => csts,
            Some(Err(_)) => csts.with_shst(Csts::SHST_OCCURRING).with_cfs(true),
            None => csts.with_shst(Csts::SHST_OCCURRING),
        }
    }

    fn read_dword(&self, register: Register) -> u32 {
        let registers = &self.registers;
        match register {
            _ if !self.powered => u32::MAX,
            Register::Cap => dwords(self.cap().into())[0],
            Register::CapHigh => dwords(self.cap().into())[1],
            Register::Vs => self.config.version.base().into(),
            Register::Cc => registers.cc.into(),
            Register::Csts => self.status().into(),
            Register::Aqa => registers.aqa.into(),
            Register::Asq => dwords(registers.asq)[0],
            Register::AsqHigh => dwords(registers.asq)[1],
            Register::Acq => dwords(registers.acq)[0],
            Register::AcqHigh => dwords(registers.acq)[1],
            Register::Crto if self.cap().crwms() => READY_TIMEOUT.into(),
            _ => 0,
        }
    }

    fn write_dword(&mut self, host: &dyn Host, register: Register, value: u32) {
        let Registers { aqa, asq, acq, csts, .. } = &mut self.registers;
        match register {
            Register::Cc => self.write_cc(host, Cc::from(value & Cc::WRITABLE)),
            Register::Csts if Csts::from(value).nssro() => csts.set_nssro(false),
            Register::Nssr if value == RESET_SUBSYSTEM && self.config.subsystem_reset => {
                self.reset(host, Reset::Subsystem);
            }
            Register::Aqa => *aqa = Aqa::from(value & Aqa::WRITABLE),
            Register::Asq => *asq = qword(value, dwords(*asq)[1]) & QUEUE_BASE_MASK,
            Register::AsqHigh => *asq = qword(dwords(*asq)[0], value),
            Register::Acq => *acq = qword(value, dwords(*acq)[1]) & QUEUE_BASE_MASK,
            Register::AcqHigh => *acq = qword(dwords(*acq)[0], value),
            _ => {}
        }
    }

    fn write_cc(&mut self, host: &dyn Host, new: Cc) {
        let old = self.registers.cc;
        match (old.en(), new.en()) {
            (true, false) => self.reset(host, Reset::Controller),
            // The page size and command sets cannot change under live queues.
            (true, true) => {
                self.registers.cc = new.with_mps(old.mps()).with_css(old.css()).with_ams(old.ams());
            }
            (false, _) => self.registers.cc = new,
        }
        if new.en() && !old.en() {
            self.enable(host);
        }
        if new.shn() != old.shn() && [Cc::SHN_NORMAL, Cc::SHN_ABRUPT].contains(&new.shn()) {
            if self.other_is_running() {
                self.subsystem.flush();
            } else {
                self.shut_down();
            }
            self.registers.shutdown = self.last_sync();
            self.registers.csts.set_shst(Csts::SHST_COMPLETE);
        }
    }

    fn enable(&mut self, host: &dyn Host) {
        if let Some(reason) = self.registers.refusal() {
            log::debug!("cannot enable the controller: {reason}");
            self.registers.csts.set_cfs(true);
            return;
        }
        let delay = match self.condition.ready {
            _ if self.registers.csts.cfs() => return,
            Ready::After(time) => Duration::from_nanos(time.0),
            Ready::Never => return,
            Ready::Fatal => return self.fail_fatally(),
        };
        self.registers.ready_at = Some(Instant::now() + delay);
        doorbell::clear_all(host);
        let Registers { aqa, asq, acq, .. } = self.registers;
        let cq = CompletionQueue::new(0, acq, u32::from(aqa.acqs()) + 1, Some(0));
        let sq = SubmissionQueue::new(0, asq, u32::from(aqa.asqs()) + 1, 0);
        if let Err(unreachable) = sq.check_memory(host).and_then(|()| cq.check_memory(host)) {
            return self.fail(host, unreachable);
        }
        self.live.queues.add_cq(cq);
        self.live.queues.add_sq(sq);
        self.registers.csts = Csts::new().with_rdy(true).with_nssro(self.registers.csts.nssro());
        self.subsystem.namespaces.all_sets = self.registers.cc.css() == Cc::CSS_ALL;
        self.start_reachability();
        self.start_ana_log();
        self.subsystem.health.set_active(true);
        self.prepared = false;
    }

    /// Stops for good, because no completion can tell the host what went wrong (Base §9.5).
    #[cold]
    pub(crate) fn fail(&mut self, host: &dyn Host, Unreachable(address): Unreachable) {
        self.registers.csts.set_cfs(true);
        host.report(Trouble::QueueUnreachable(address));
    }
}
