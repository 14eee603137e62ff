//! Recording the namespaces, and bringing them to a moment of a recording at which the power was cut.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nvmelab_config::{Config, Size};
use nvmelab_media::{DiskFault, Key};

use super::blocks::Effect;
use super::recording::{Event, Line, MOST_BYTES, Recorder};
use super::{Choice, Undone};
use crate::subsystem::Subsystem;
use crate::subsystem::blocks::BlockNamespace;
use crate::subsystem::namespace::{Contents, Namespace};
use crate::subsystem::record::Record;

/// The snapshot of what the set-up has left.
const START: &str = "start of the recording";
const DAMAGED: &str = "the recording is damaged, or is of another drive; record it again";

pub struct Recording {
    path: PathBuf,
    bytes: Vec<u8>,
    /// Each with the place of its data.
    events: Vec<(Event, Range<usize>)>,
}

impl Recording {
    fn read(path: &Path) -> Result<Self, String> {
        let (mut bytes, mut events, mut at) = (Vec::new(), Vec::new(), 0);
        (std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes)))
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        while let Some(text) = bytes[at..].split_inclusive(|byte| *byte == b'\n').next() {
            let Line { event, length, .. } = serde_json::from_slice(text).map_err(|_| DAMAGED)?;
            let start = at + text.len();
            at = start.checked_add(length).filter(|end| *end <= bytes.len()).ok_or(DAMAGED)?;
            events.push((event, start..at));
        }
        Ok(Self { path: path.into(), bytes, events })
    }
}

impl Namespace {
    fn set_cache_size(&mut self, size: Size) {
        match &mut self.contents {
            Contents::Blocks(blocks) => blocks.cache.resize(size),
            Contents::Pairs(pairs) => pairs.cache.resize(size),
            Contents::Memory(_) | Contents::Compute(_) => {}
        }
    }

    /// Makes a recorded change again, and returns how many changes the cache then holds.
    fn repeat(&mut self, event: &Event, data: &[u8], undone: &mut Undone) -> Option<usize> {
        match (event, &mut self.contents) {
            (Event::Blocks { pieces, deallocates, .. }, Contents::Blocks(namespace)) => {
                let blocks = pieces.first()?.0..pieces.last()?.1;
                (!blocks.is_empty() && blocks.end <= namespace.blocks).then_some(())?;
                if *deallocates {
                    namespace.discard(blocks.clone()).ok()?;
                } else {
                    namespace.note_rewritten(blocks.start).ok()?;
                    if data.is_empty() {
                        namespace.note_deallocated(&blocks).ok()?;
                    }
                    let write =
                        |it: &mut BlockNamespace| Ok(it.store.restore(data, blocks.clone())?);
                    namespace.revocably(Effect::Fill, &blocks, write).ok()?;
                    if let Some(zones) = &mut namespace.zones {
                        zones.note_write(&mut namespace.store, &blocks).ok()?;
                    }
                }
                namespace.note_contents(blocks, undone);
                Some(namespace.cache.count())
            }
            (&Event::Zone { zone, word, .. }, Contents::Blocks(namespace)) => {
                let (zones, store) = namespace.zoned().ok()?;
                zones.repeat(store, zone, word.into(), data).map(|()| 0)
            }
            (Event::Pair { key, deletes, .. }, Contents::Pairs(pairs)) => {
                let (key, value) = (Key::new(key)?, (!deletes).then_some(data));
                pairs.revocably((key, 0), true, |it| it.put(key, value, undone)).ok()?;
                Some(pairs.cache.count())
            }
            _ => None,
        }
    }
}

impl Subsystem {
    /// Starts or stops recording.
    pub fn set_recorder(&mut self, recorder: Option<Arc<Recorder>>) {
        self.past.recorder = recorder;
        self.hand_out_tapes();
    }

    fn hand_out_tapes(&mut self) {
        for (nsid, namespace) in self.namespaces.allocated_mut() {
            let tape = self.past.tape(nsid);
            match &mut namespace.contents {
                Contents::Blocks(blocks) => {
                    blocks.zones.iter_mut().for_each(|zones| zones.tape = tape.clone());
                    blocks.cache.tape = tape;
                }
                Contents::Pairs(pairs) => pairs.cache.tape = tape,
                Contents::Memory(_) | Contents::Compute(_) => {}
            }
        }
    }

    /// Follows a change of the record, which was `old`.
    pub(in crate::subsystem) fn record_namespaces(&mut self, old: &Record) {
        if let Some(recorder) = &self.past.recorder
            && serde_json::json!(old.namespaces) != serde_json::json!(self.record().namespaces)
        {
            recorder
                .note(Event::Namespaces, &serde_json::to_vec(self.record()).unwrap_or_default());
            self.hand_out_tapes();
        }
    }

    /// Marks the end of the set-up in the recording.
    pub fn end_set_up(&mut self) -> Result<(), String> {
        let recorder = self.past.recorder.clone().ok_or("nothing is being recorded")?;
        self.flush();
        recorder.note(Event::Start, &[]);
        self.take_snapshot(START)
    }

    /// Leaves the namespaces as a power cut would before the line `point` of a recording, if it took
    /// the `lost` pieces. Each is a line and a start. The drive has made the recording, or is new.
    pub fn replay(
        &mut self,
        config: &Config,
        path: &Path,
        point: usize,
        lost: &BTreeSet<(usize, u64)>,
    ) -> Result<(), String> {
        let known = self.past.recording.take().filter(|it| it.path == path);
        let recording = known.map_or_else(|| Recording::read(path), Ok)?;
        let outcome = self.replay_from(config, &recording, point, lost);
        let size = self.cache_size;
        self.namespaces.allocated_mut().for_each(|(_, it)| it.set_cache_size(size));
        self.past.recording = Some(recording);
        outcome
    }

    fn replay_from(
        &mut self,
        config: &Config,
        Recording { bytes, events, .. }: &Recording,
        point: usize,
        lost: &BTreeSet<(usize, u64)>,
    ) -> Result<(), String> {
        let start = events.iter().position(|(it, _)| matches!(it, Event::Start)).ok_or(DAMAGED)?;
        // Only the changes from the first that is lost have to be cached.
        self.namespaces.allocated_mut().for_each(|(_, it)| it.set_cache_size(Size(0)));
        if self.past.snapshots.is_empty() {
            for (event, data) in &events[..start] {
                self.repeat(config, event, &bytes[data.clone()]).ok_or(DAMAGED)?;
            }
            self.take_snapshot(START)?;
        }
        self.roll_back(self.find_snapshot(Some(START))?)?;
        self.past.lost.clear();
        let mut chosen = BTreeMap::<u32, BTreeSet<_>>::new();
        for (line, (event, data)) in events.iter().enumerate().take(point).skip(start) {
            let mut pieces = lost.range((line, 0)..=(line, u64::MAX)).peekable();
            let nsid = event.nsid().filter(|_| pieces.peek().is_some());
            if let Some(namespace) = nsid.and_then(|nsid| self.namespaces.existing(nsid).ok()) {
                namespace.set_cache_size(Size(u64::MAX / 2));
            }
            let cached = self.repeat(config, event, &bytes[data.clone()]).ok_or(DAMAGED)?;
            if let Some((nsid, nth)) = nsid.zip(cached.checked_sub(1)) {
                chosen.entry(nsid).or_default().extend(pieces.map(|(_, start)| (nth, *start)));
            }
        }
        let controller = config.of_controller();
        for nsid in self.record().namespaces.keys().copied().collect::<Vec<_>>() {
            let mut choice = Choice::Losing(chosen.remove(&nsid).unwrap_or_default());
            self.lose_power(nsid, &controller, &mut choice);
        }
        Ok(())
    }

    fn repeat(&mut self, config: &Config, event: &Event, data: &[u8]) -> Option<usize> {
        if let Event::Namespaces = event {
            let recorded: Record = serde_json::from_slice(data).ok()?;
            recorded.is_sound(config).then_some(())?;
            return self.update(|record| *record = recorded).ok().map(|()| 0);
        }
        let Some(nsid) = event.nsid() else { return Some(0) };
        let repeat = |it: &mut Namespace, undone: &mut Undone| {
            it.repeat(event, data, undone).ok_or(DiskFault)
        };
        self.put_back(nsid, repeat).ok()
    }
}

impl Event {
    /// The namespace that it changes.
    fn nsid(&self) -> Option<u32> {
        match *self {
            Self::Blocks { nsid, .. } | Self::Zone { nsid, .. } | Self::Pair { nsid, .. } => {
                Some(nsid)
            }
            _ => None,
        }
    }
}
