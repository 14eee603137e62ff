//! BAR0: properties (Base §3.1.4), and enabling and shutting down (Base §3.5, §3.6).

use std::time::Duration;

use nvmelab_config::{Ready, Revision};
use nvmelab_spec::command::{dwords, qword};
use nvmelab_spec::registers::{Aqa, Cap, Cc, Csts, DOORBELLS, RESET_SUBSYSTEM, Register};

use super::Drive;
use crate::controller::Controller;
use crate::controller::ana_log::AnaLog;
use crate::controller::doorbell::clear_doorbells;
use crate::controller::queue::{CompletionQueue, SubmissionQueue};
use crate::controller::reachability::Reachability;
use crate::controller::registers::{MPSMAX, Registers, Reset};
use crate::host::{Host, Trouble, Unreachable};

/// In half seconds. Enabling is immediate; this allows for a busy machine.
const READY_TIMEOUT: u8 = 20;
const QUEUE_BASE_MASK: u64 = !0xfff;

impl Drive {
    /// Reads BAR0 at any width. Reserved registers and doorbells read as zero.
    pub fn read_register(&self, id: u16, offset: u64, data: &mut [u8]) {
        for (byte, at) in data.iter_mut().zip(offset..) {
            *byte = self.read_dword(id, Register(at & !3)).to_le_bytes()[(at & 3) as usize];
        }
    }

    /// Writes BAR0. Anything but whole, aligned dwords is undefined (PCIe §3.1.2), and ignored.
    pub fn write_register(&mut self, id: u16, host: &dyn Host, offset: u64, data: &[u8]) {
        let (values, rest) = data.as_chunks();
        if !offset.is_multiple_of(4) || !rest.is_empty() || !self.powered {
            return;
        }
        for (value, at) in values.iter().zip((offset..).step_by(4)) {
            let value = u32::from_le_bytes(*value);
            match at.checked_sub(DOORBELLS) {
                Some(offset) => self.controllers[id].write_doorbell(
                    host,
                    &mut self.subsystem.health,
                    offset / 4,
                    value,
                ),
                None => self.write_dword(id, host, Register(at), value),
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
    fn status(&self, id: u16) -> Csts {
        let registers = &self.controllers[id].registers;
        let csts = registers.status(&self.subsystem.clock);
        match self.subsystem.sync_outcome(registers.shutdown) {
            _ if csts.shst() == 0 => csts,
            Some(Ok(())) => csts,
            Some(Err(_)) => csts.with_shst(Csts::SHST_OCCURRING).with_cfs(true),
            None => csts.with_shst(Csts::SHST_OCCURRING),
        }
    }

    fn read_dword(&self, id: u16, register: Register) -> u32 {
        let registers = &self.controllers[id].registers;
        match register {
            _ if !self.powered => u32::MAX,
            Register::Cap => dwords(self.cap().into())[0],
            Register::CapHigh => dwords(self.cap().into())[1],
            Register::Vs => self.config.version.base().into(),
            Register::Cc => registers.cc.into(),
            Register::Csts => self.status(id).into(),
            Register::Aqa => registers.aqa.into(),
            Register::Asq => dwords(registers.asq)[0],
            Register::AsqHigh => dwords(registers.asq)[1],
            Register::Acq => dwords(registers.acq)[0],
            Register::AcqHigh => dwords(registers.acq)[1],
            Register::Crto if self.cap().crwms() => READY_TIMEOUT.into(),
            _ => 0,
        }
    }

    fn write_dword(&mut self, id: u16, host: &dyn Host, register: Register, value: u32) {
        let Registers { aqa, asq, acq, csts, .. } = &mut self.controllers[id].registers;
        match register {
            Register::Cc => self.write_cc(id, host, Cc::from(value & Cc::WRITABLE)),
            Register::Csts if Csts::from(value).nssro() => csts.set_nssro(false),
            Register::Nssr if value == RESET_SUBSYSTEM && self.config.subsystem_reset => {
                self.reset(id, host, Reset::Subsystem);
            }
            Register::Aqa => *aqa = Aqa::from(value & Aqa::WRITABLE),
            Register::Asq => *asq = qword(value, dwords(*asq)[1]) & QUEUE_BASE_MASK,
            Register::AsqHigh => *asq = qword(dwords(*asq)[0], value),
            Register::Acq => *acq = qword(value, dwords(*acq)[1]) & QUEUE_BASE_MASK,
            Register::AcqHigh => *acq = qword(dwords(*acq)[0], value),
            _ => {}
        }
    }

    fn write_cc(&mut self, id: u16, host: &dyn Host, new: Cc) {
        let old = self.controllers[id].registers.cc;
        match (old.en(), new.en()) {
            (true, false) => self.reset(id, host, Reset::Controller),
            // The page size and command sets cannot change under live queues.
            (true, true) => {
                self.controllers[id].registers.cc =
                    new.with_mps(old.mps()).with_css(old.css()).with_ams(old.ams());
            }
            (false, _) => self.controllers[id].registers.cc = new,
        }
        if new.en() && !old.en() {
            self.enable(id, host);
        }
        if new.shn() != old.shn() && [Cc::SHN_NORMAL, Cc::SHN_ABRUPT].contains(&new.shn()) {
            if self.config.controllers().any(|other| other != id && self.is_running(other)) {
                self.subsystem.flush();
            } else {
                self.shut_down();
            }
            self.controllers[id].registers.shutdown = self.subsystem.last_sync();
            self.controllers[id].registers.csts.set_shst(Csts::SHST_COMPLETE);
        }
    }

    fn enable(&mut self, id: u16, host: &dyn Host) {
        let (Controller { registers, live, .. }, subsystem) =
            (&mut self.controllers[id], &mut self.subsystem);
        if let Some(reason) = registers.refusal() {
            log::debug!("cannot enable the controller: {reason}");
            return self.fail_fatally(id);
        }
        let delay = match subsystem.condition.ready {
            _ if registers.csts.cfs() => return,
            Ready::After(time) => Duration::from_nanos(time.0),
            Ready::Never => return,
            Ready::Fatal => return self.fail_fatally(id),
        };
        registers.ready_at = Some(subsystem.clock.after(delay));
        clear_doorbells(host);
        let Registers { aqa, asq, acq, .. } = *registers;
        let cq = CompletionQueue::new(0, acq, u32::from(aqa.acqs()) + 1, Some(0));
        let sq = SubmissionQueue::new(0, asq, u32::from(aqa.asqs()) + 1, 0);
        if let Err(unreachable) = sq.check_memory(host).and_then(|()| cq.check_memory(host)) {
            return self.fail(id, host, unreachable);
        }
        live.queues.add_cq(cq);
        live.queues.add_sq(sq);
        registers.csts = Csts::new().with_rdy(true).with_nssro(registers.csts.nssro());
        subsystem.namespaces.select_sets(id, registers.cc.css() == Cc::CSS_ALL);
        live.reachability = Reachability::new(&subsystem.namespaces, id);
        live.ana_log = AnaLog::new(subsystem.survey_ana(id));
        subsystem.health.set_active(true);
        self.prepared = false;
    }

    /// Stops for good, because no completion can tell the host what went wrong (Base §9.5).
    #[cold]
    pub(super) fn fail(&mut self, id: u16, host: &dyn Host, Unreachable(address): Unreachable) {
        self.fail_fatally(id);
        host.report(Trouble::QueueUnreachable(address));
    }
}
