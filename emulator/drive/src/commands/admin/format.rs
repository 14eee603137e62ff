//! Format NVM, and the choice of a format for it and for a new namespace (Base §5.1.10).

use std::time::Duration;

use nvmelab_config::{ControllerConfig, Format, KvFormat, Revision};
use nvmelab_spec::admin::FormatCdw10;
use nvmelab_spec::event_log::EventType;
use nvmelab_spec::identify::Fna;
use nvmelab_spec::log::SelfTestOutcome;
use nvmelab_spec::nvm::{Dps, Flbas};
use nvmelab_spec::{ALL_NAMESPACES, Status};

use crate::commands::context::Context;
use crate::error::{DONE, Failure, Reply, Result, require, require_field};
use crate::request::Request;
use crate::subsystem::background::{Formatting, Operation};
use crate::subsystem::namespace::{Contents, Namespace};
use crate::subsystem::notices::Change;
use crate::subsystem::reservations::state::Use;
use crate::subsystem::sets::Sets;
use crate::subsystem::shape::{BlockShape, PairShape, Shape};

const USER_DATA_ERASE: u8 = 1;
const INVALID: Failure =
    Failure::new(Status::InvalidFormat, "no such format, or it cannot have that PI");

impl Context<'_> {
    fn format_index(&self, flbas: Flbas) -> u8 {
        if self.controller.live.features.has_extensions() {
            flbas.index()
        } else {
            flbas.index_low()
        }
    }

    /// The format that a host has asked for, if it can be had.
    pub(super) fn choose_format(&self, flbas: Flbas, dps: Dps) -> Result<Format> {
        let index = usize::from(self.format_index(flbas));
        let lba = *self.subsystem.formats.get(index).ok_or(INVALID)?;
        self.controller.live.features.require_extensions(lba.is_extension())?;
        let (extended, pi_first) =
            (flbas.extended() && lba.metadata.0 > 0, dps.first() && dps.kind() > 0);
        let format = Format { lba, extended, protection: dps.kind(), pi_first };
        self.config.check_format("", format).map(|()| format).map_err(|_| INVALID)
    }

    pub(super) fn choose_kv_format(&self, index: u8) -> Result<KvFormat> {
        self.subsystem.kv_formats.get(usize::from(index)).copied().ok_or(INVALID)
    }

    /// What a namespace would become. Each command set reads the index in its own list.
    fn reshaped(&self, namespace: &Namespace, flbas: Flbas, dps: Dps) -> Result<Shape> {
        let old = match &namespace.contents {
            Contents::Blocks(blocks) => blocks.shape,
            Contents::Pairs(pairs) => {
                let kv_format = self.choose_kv_format(self.format_index(flbas))?;
                return Ok(Shape::Pairs(PairShape { kv_format, ..pairs.shape }));
            }
            Contents::Memory(_) | Contents::Compute(_) => return Err(INVALID),
        };
        let format = self.choose_format(flbas, dps)?;
        // Format cannot give a storage tag mask, so since NVM 1.2 it cannot bring in storage tags.
        let adds_tags = format.lba.storage_tag > 0 && format.lba != old.format.lba;
        let is_allowed = !adds_tags || self.config.version < Revision::V2_3;
        require(is_allowed, Status::InvalidNamespace, "only a new namespace can get storage tags")?;
        let mask = if old.format.lba == format.lba { old.storage_tag_mask } else { u64::MAX };
        let new = BlockShape { format, storage_tag_mask: mask, ..old };
        let fits = new.fits(namespace.record.size);
        require(fits, Status::InvalidFormat, "the namespace or its zones cannot hold such blocks")?;
        Ok(Shape::Blocks(new))
    }
}

pub fn attributes(config: &ControllerConfig) -> Fna {
    Fna::new()
        .with_format_all(config.format_all)
        .with_erase_all(config.erase_all)
        .with_crypto_erase(config.crypto_format)
}

/// Every kind of format gives the namespace a new store, so each is a secure erase.
pub fn format(context: &mut Context<'_>, request: &mut Request<'_>) -> Result<Reply> {
    let (cdw10, nsid) = (FormatCdw10::from(request.command.cdw10), request.command.nsid);
    let (config, namespaces) = (context.config, &mut context.subsystem.namespaces);
    let reaches_all = if cdw10.ses() == 0 { config.format_all } else { config.erase_all };
    let nsids = if reaches_all {
        if nsid != ALL_NAMESPACES {
            namespaces.existing(nsid)?;
        }
        let stored = namespaces.allocated().filter(|(_, ns)| Sets::OF_STORAGE.contains(ns.csi()));
        stored.map(|(nsid, _)| nsid).collect()
    } else if nsid == ALL_NAMESPACES {
        let stored =
            namespaces.attached(context.id).filter(|(_, ns)| Sets::OF_STORAGE.contains(ns.csi()));
        stored.map(|(nsid, _)| nsid).collect()
    } else {
        namespaces.existing(nsid).map(|_| vec![nsid])?
    };
    namespaces.require_writable(&nsids)?;
    context.require_right(&nsids, Use::Write)?;
    let last_setting = USER_DATA_ERASE + u8::from(config.crypto_format);
    require_field(cdw10.ses() <= last_setting, "SES is reserved, or not supported")?;
    let is_free = nsids.iter().all(|nsid| context.subsystem.formatting(*nsid).is_none());
    require(is_free, Status::FormatInProgress, "wait for its end")?;
    let flbas = Flbas::new()
        .with_index_low(cdw10.lbafl())
        .with_index_high(cdw10.lbafu())
        .with_extended(cdw10.mset());
    let dps = Dps::new().with_kind(cdw10.pi()).with_first(cdw10.pil());
    let (mut shapes, mut changed) = (Vec::new(), Vec::new());
    for (&id, namespace) in
        nsids.iter().filter_map(|id| Some((id, context.subsystem.namespaces.get(*id)?)))
    {
        let shape = context.reshaped(namespace, flbas, dps)?;
        if let Shape::Blocks(shape) = shape {
            context.check_format(id, shape.format.lba, &nsids)?;
        }
        let extension = namespace.blocks().is_ok_and(|blocks| blocks.layout.is_extension);
        context.controller.live.features.require_extensions(nsid != ALL_NAMESPACES && extension)?;
        if namespace.record.shape != shape {
            changed.push(id);
        }
        shapes.push((id, shape));
    }

    context.subsystem.update(|record| {
        for (nsid, shape) in shapes {
            record.each_of(&[nsid]).for_each(|namespace| namespace.shape = shape);
            record.erase(nsid);
        }
    })?;
    context.subsystem.streams.release_identifiers(|(_, nsid)| nsids.contains(&nsid));
    context.subsystem.abort_self_test_of(&nsids, SelfTestOutcome::AbortedByFormat);
    changed.into_iter().for_each(|nsid| context.subsystem.announce(nsid, Change::Attributes));

    let fna = u32::from(attributes(config).into_bits());
    context.log_event(EventType::FormatStart, &[nsid, fna, request.command.cdw10]);
    let duration = Duration::from_nanos(config.format_time.unwrap_or_default().0);
    let operation = Operation::lasting(duration, &context.subsystem.clock);
    let format = Formatting { operation, controller: context.id, nsid, namespaces: nsids };
    context.subsystem.background.change(|all| all.formats.push(format));
    DONE
}
