//! The one table of what cannot go together in a drive.

use crate::check::{Checked, ConfigError};
use crate::{ControllerConfig, Revision};

/// Something that a user has asked of a drive, in its profile or beside it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    Threads,
    NoData,
    DroppedData,
    NoBlocks,
    Version1,
    Paced,
    AtomicBlocks,
    Flash,
    SlcCache,
    IdleCollection,
    OnlyZones,
    Fdp,
    MemoryOrCompute,
    ExtendedFormats,
    Latency,
    Image,
    ServedFiles,
    /// The drive is one that `nvmelab preload` has started for itself.
    OnlyPreload,
    RawFile,
    Pairs,
    /// A fault rule corrupts data.
    Corruption,
    /// `nvmelab crash` records the drive's writes.
    CrashRecording,
    /// These two are options of `nvmelab perf`.
    Verify,
    VirtualTime,
}

use Choice::*;

/// Each row has two choices, and why they cannot go together. The first is the one to blame.
const CONFLICTS: &[(Choice, Choice, &str)] = &[
    (Threads, Flash, "[flash] orders every command on one thread; remove one or the other"),
    (
        Threads,
        Latency,
        "[latency] orders every command on one thread; to have it, start the drive with 1",
    ),
    (
        Threads,
        Paced,
        "power states, thermal management, a format time and OCP order every command on one thread; leave it at 1",
    ),
    (Threads, AtomicBlocks, "controller.atomic_blocks needs one thread; leave it at 1"),
    (Threads, NoBlocks, "they only read and write blocks, and no namespace has any; leave it at 1"),
    (Threads, OnlyPreload, "preloaded programs share one queue; leave it at 1"),
    (Threads, VirtualTime, "virtual time orders every command on one thread; leave it at 1"),
    (DroppedData, NoData, "controller.move_data is false, so there is no data to keep; remove one"),
    (DroppedData, NoBlocks, "it is for blocks, and no namespace has any; set it to true"),
    (DroppedData, Pairs, "a key-value namespace always keeps its values; set it to true"),
    (DroppedData, Image, "an image would stay empty; set it to true, or leave out --image"),
    (DroppedData, RawFile, "a namespace's file would not be used; set it to true"),
    (DroppedData, ServedFiles, "served files always keep their data; set it to true"),
    (DroppedData, Corruption, "a fault rule corrupts data, and there is none; set it to true"),
    (DroppedData, Verify, "--verify reads the data back; set it to true"),
    (NoData, Image, "an image would stay empty; set it to true, or leave out --image"),
    (NoData, ServedFiles, "the drive moves no data; set controller.move_data=true"),
    (
        DroppedData,
        CrashRecording,
        "a power cut would have no data to lose; set controller.keep_data=true",
    ),
    (
        NoData,
        CrashRecording,
        "a power cut would have no data to lose; set controller.move_data=true",
    ),
    (SlcCache, Fdp, "folding would mix the data of the handles; remove it, or remove [fdp]"),
    (SlcCache, OnlyZones, "zones are written in place, and there is no other data; remove it"),
    (IdleCollection, OnlyZones, "zones are never collected, and there is no other data; remove it"),
    (Version1, Fdp, "NVMe 1 does not have FDP; use \"2.2\""),
    (Version1, MemoryOrCompute, "NVMe 1 has no memory or compute namespaces; use \"2.2\""),
    (
        Version1,
        ExtendedFormats,
        "NVMe 1 does not have a wide guard, a storage tag, or more than 16 formats; use \"2.2\"",
    ),
];

impl Choice {
    pub fn only_if(self, is_made: bool) -> Option<Self> {
        is_made.then_some(self)
    }

    /// The key of a profile that makes this choice, and whether the profile has made it.
    fn in_profile(self, config: &ControllerConfig) -> (&'static str, bool) {
        let derived = config.derived;
        match self {
            Threads => ("controller.threads", config.threads > 1),
            NoData => ("controller.move_data", !config.move_data),
            DroppedData => ("controller.keep_data", !config.keep_data),
            NoBlocks => ("namespace", !derived.blocks),
            Version1 => ("controller.version", config.version < Revision::V2_0),
            Paced => ("controller", config.is_paced()),
            AtomicBlocks => ("controller.atomic_blocks", config.atomic_blocks.is_some()),
            Flash => ("flash", derived.flash),
            SlcCache => ("flash.slc_cache", derived.slc_cache),
            IdleCollection => ("flash.idle_collection", derived.idle_collection),
            OnlyZones => ("namespace", derived.only_zones),
            Fdp => ("fdp", derived.fdp),
            MemoryOrCompute => ("namespace", derived.memory || derived.compute),
            ExtendedFormats => ("controller.formats", derived.extended_formats),
            Latency | Image | ServedFiles | OnlyPreload | RawFile | Pairs | Corruption
            | CrashRecording | Verify | VirtualTime => ("", false),
        }
    }
}

/// Refuses a drive that cannot have its profile's choices together with `more`.
pub fn check_combination(
    config: &ControllerConfig,
    more: impl IntoIterator<Item = Choice>,
) -> Checked {
    let more: Vec<_> = more.into_iter().collect();
    let is_made = |choice: &Choice| more.contains(choice) || choice.in_profile(config).1;
    match CONFLICTS.iter().find(|(first, second, _)| is_made(first) && is_made(second)) {
        Some(&(blamed, _, problem)) => {
            Err(ConfigError { key: blamed.in_profile(config).0.into(), problem: problem.into() })
        }
        None => Ok(()),
    }
}
