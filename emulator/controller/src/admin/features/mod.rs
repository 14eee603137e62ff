//! Get Features and Set Features (Base §4.4, §5.1.11, §5.1.25).

mod per_namespace;
mod table;
mod values;

use nvmelab_config::ControllerConfig;
use nvmelab_spec::feature::{Capabilities, FeatureCdw10, FeatureId, Select};
use nvmelab_spec::{ALL_NAMESPACES, Status};

use self::table::{Feature, Kind, Scope, find};
pub use self::table::{Which, effects, has};
pub use self::values::Features;
use crate::controller::Controller;
use crate::error::{DONE, Failure, Reply, Result, require, require_field};
use crate::subsystem::record::SavedFeature;
use crate::transfer::Request;

impl Features {
    /// The values after a reset: the defaults, changed by what the host has saved.
    pub fn restored(config: &ControllerConfig, saved: &[SavedFeature], id: u16) -> Self {
        let mut features = Self::new(config);
        for saved in saved.iter().filter(|_| config.save_features) {
            // A later profile may have switched off the feature, or what its value needs.
            if let Ok(feature @ Feature { kind: Kind::Dword { set, .. }, .. }) =
                find(config, FeatureId(saved.id))
                && feature.owner(id) == saved.controller
            {
                let _ = set(&mut features, saved.value);
            }
        }
        features
    }
}

/// For a feature that is not per namespace: whether the command names one all the same.
fn names_a_namespace(controller: &mut Controller, feature: &Feature, nsid: u32) -> Result<bool> {
    require_field(nsid == 0 || feature.scope != Scope::Subsystem, "the feature takes no NSID")?;
    if [0, ALL_NAMESPACES].contains(&nsid) {
        return Ok(false);
    }
    controller.subsystem.namespaces.valid(nsid).map(|_| true)
}

pub fn get(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let (cdw10, nsid) = (FeatureCdw10::from(request.command.cdw10), request.command.nsid);
    let feature = find(&controller.config, FeatureId(cdw10.fid()))?;
    require_field(cdw10.sel() == 0 || controller.config.save_features, "SEL is not supported")?;
    let which = match Select(cdw10.sel()) {
        Select::Current => Which::Current,
        Select::Saved if feature.saveable => Which::Saved,
        Select::Default | Select::Saved => Which::Default,
        Select::Capabilities => {
            let capabilities =
                Capabilities::new().with_changeable(true).with_saveable(feature.saveable);
            return Reply::dword(capabilities.with_namespace_specific(feature.is_per_namespace()));
        }
        _ => return Err(Failure::invalid_field("SEL is reserved")),
    };
    let values = |controller: &mut Controller| {
        names_a_namespace(controller, feature, nsid)?;
        Result::Ok(match which {
            Which::Current => controller.live.features.clone(),
            Which::Default => Features::new(&controller.config),
            Which::Saved => Features::restored(
                &controller.config,
                &controller.subsystem.record().saved_features,
                controller.id(),
            ),
        })
    };
    match feature.kind {
        Kind::Dword { get, .. } => Reply::dword(get(&values(controller)?, request.command.cdw11)?),
        Kind::Data { length, get, .. } => {
            request.send_padded(&get(&values(controller)?), length).and(DONE)
        }
        Kind::Custom { get, .. } => {
            if !feature.is_per_namespace() {
                names_a_namespace(controller, feature, nsid)?;
            }
            get(controller, request, which)
        }
        Kind::PerNamespace { get, .. } => {
            require(nsid != ALL_NAMESPACES, Status::InvalidNamespace, "name one namespace")?;
            Reply::dword(get(controller.subsystem.namespaces.active(nsid)?, which)?)
        }
    }
}

pub fn set(controller: &mut Controller, request: &mut Request<'_>) -> Result<Reply> {
    let (cdw10, nsid, value) =
        (FeatureCdw10::from(request.command.cdw10), request.command.nsid, request.command.cdw11);
    let (feature, save) = (find(&controller.config, FeatureId(cdw10.fid()))?, cdw10.sv());
    require(
        !save || (feature.saveable && controller.config.save_features),
        Status::FeatureNotSaveable,
        "the feature cannot be saved",
    )?;
    if !feature.is_per_namespace() && names_a_namespace(controller, feature, nsid)? {
        return Err(Failure::new(Status::FeatureNotNamespaceSpecific, "leave out the NSID"));
    }
    match feature.kind {
        Kind::Dword { set, .. } => {
            let mut features = controller.live.features.clone();
            let result = set(&mut features, value)?;
            if save {
                controller.save(feature, value)?;
            }
            controller.adopt(features);
            Reply::dword(result)
        }
        Kind::Data { length, set, .. } => {
            let mut data = vec![0; length];
            request.receive(&mut data)?;
            set(&mut controller.live.features, &data).and(DONE)
        }
        Kind::Custom { set, .. } => set(controller, request, save),
        Kind::PerNamespace { set, .. } => {
            let namespaces = &mut controller.subsystem.namespaces;
            let mut nsids = namespaces.addressed(nsid)?;
            nsids
                .retain(|id| namespaces.get(*id).is_some_and(|ns| feature.sets.contains(ns.csi())));
            let applies = nsid == ALL_NAMESPACES || !nsids.is_empty();
            require_field(applies, "the namespace's command set has no such feature")?;
            set(controller, &nsids, value, save).and(DONE)
        }
    }
}

impl Controller {
    fn save(&mut self, feature: &Feature, value: u32) -> Result<()> {
        let (id, controller) = (feature.id.0, feature.owner(self.id()));
        self.subsystem.update(|record| {
            let replaced = |old: &SavedFeature| {
                (old.id, old.controller) == (id, controller)
                    && (old.value ^ value) & feature.selector == 0
            };
            record.saved_features.retain(|old| !replaced(old));
            record.saved_features.push(SavedFeature { id, value, controller });
        })
    }

    /// Puts new values in force, and does what the change calls for.
    fn adopt(&mut self, new: Features) {
        if self.live.features.write_cache && !new.write_cache {
            self.subsystem.flush();
        }
        let warned = self.wanted_warnings();
        let old = std::mem::replace(&mut self.live.features, new);
        self.announce_warnings(warned);
        if !old.event_mask.lba_status() {
            self.schedule_lba_alert();
        }
    }
}
