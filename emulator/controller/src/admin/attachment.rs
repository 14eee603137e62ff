//! Namespace Attachment (Base §5.1.20).

use nvmelab_spec::admin::SelectCdw10;
use nvmelab_spec::{PAGE_SIZE, Status};
use zerocopy::IntoBytes;

use super::namespaces::{Change, RESERVED_SELECT};
use crate::controller::Controller;
use crate::error::{DONE, Failure, Reply, Result, require};
use crate::multipath::ana::AnaState;
use crate::reservations::Use;
use crate::transfer::Request;

pub fn command(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let nsid = request.command.nsid;
    let attach = match SelectCdw10::from(request.command.cdw10).sel() {
        0 => true,
        1 => false,
        _ => return Err(RESERVED_SELECT),
    };
    controller.subsystem.namespaces.existing(nsid)?;
    controller.require_right(&[nsid], Use::Write)?;
    let mut page = [0u16; PAGE_SIZE / 2];
    request.receive(page.as_mut_bytes())?;
    let [count, list @ ..] = &page;
    let list = &list[..list.len().min((*count).into())];
    // A failure gives the place in the list, in bytes, of the entry at fault.
    let place = |entry: usize| 2 * (entry as u64 + 1);
    let invalid = |(entry, id)| id >= controller.config.count || list[..entry].contains(&id);
    if let Some(entry) = list.iter().copied().enumerate().position(invalid) {
        let failure = Failure::new(Status::ControllerListInvalid, "no such controller, or twice");
        return Err(failure.with_detail(place(entry)));
    }
    for (entry, &id) in list.iter().enumerate() {
        let outcome = controller.as_controller(id, |target| target.attach(nsid, attach));
        outcome.map_err(|failure| failure.with_detail(place(entry)))?;
    }
    DONE
}

impl Controller {
    /// Attaches a namespace to the selected controller, or detaches it.
    fn attach(&mut self, nsid: u32, attach: bool) -> Result<()> {
        let (id, record) = (self.id(), self.subsystem.namespaces.existing(nsid)?.record);
        let needless = if attach { Status::AlreadyAttached } else { Status::NotAttached };
        require(record.is_attached_to(id) != attach, needless, "nothing would change")?;
        if attach {
            let taken = self.config.controllers().any(|other| record.is_attached_to(other));
            let (enabled, lost) = (
                self.is_enabled(record.shape.csi()),
                self.ana.of(&record) == AnaState::PersistentLoss,
            );
            require(record.sharing.shared || !taken, Status::NamespaceIsPrivate, "it is taken")?;
            require(enabled, Status::CommandSetNotEnabled, "see CC.CSS")?;
            require(!lost, Status::AnaAttachFailed, "the controller has lost its ANA group")?;
        }
        self.subsystem.update(|record| {
            record.each_of(&[nsid]).for_each(|namespace| namespace.set_attached(id, attach))
        })?;
        self.announce_here(nsid, Change::Attachment, true);
        Ok(())
    }
}
