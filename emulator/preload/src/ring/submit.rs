//! Taking the drive's entries out of a submission.

use std::collections::VecDeque;
use std::sync::Arc;

use super::abi::{Handle, Sqe, flag, op, setup};
use super::engine::{Engine, Step, Timeout};
use super::entry::{self, Limit, Reader, Work};
use super::{Ring, State};
use crate::marks::{self, Opened};
use crate::session::Notice;

static MIXED: Notice = Notice::new(
    "a ring with IORING_SETUP_SQE_MIXED or CQE_MIXED cannot reach the drive; use SQE128 and CQE32",
);
static NO_ENGINE: Notice = Notice::new(
    "a ring's entries for the drive will fail, since it could not be joined to the emulator; it \
     needs its descriptor, a thread and six more descriptors",
);
static POLLED_CHAIN: Notice = Notice::new(
    "a ring with IORING_SETUP_IOPOLL cannot link the drive's entries with the kernel's",
);

/// A ring whose completions the library has a hand in, and how many entries it has just taken.
pub type Diverted = Option<(Arc<Ring>, u32)>;

/// Leaves only the kernel's entries unsubmitted. None if the real liburing can do the rest.
#[inline]
pub fn divert(handle: Handle) -> Diverted {
    let matters = || (0..handle.unsubmitted()).any(|place| entry::may_matter(&handle.sqe(place)));
    let ring = Ring::involved(handle).or_else(|| matters().then(|| Ring::of(handle)))?;
    if handle.flags() & setup::MIXED != 0 {
        let is_node = |place| matches!(marks::look_up(handle.sqe(place).fd), Some(Opened::Node(_)));
        if (0..handle.unsubmitted()).any(is_node) {
            MIXED.give();
        }
        return None;
    }
    let mut state = ring.lock();
    let taken = take_entries(&ring, &mut state, handle);
    if state.tables.has_files() {
        state.involve(handle);
    }
    let engine = state.engine.as_mut()?;
    if taken == 0 && engine.retire(handle) {
        return None;
    }
    engine.progress();
    drop(state);
    Some((ring, taken))
}

fn take_entries(ring: &Arc<Ring>, state: &mut State, handle: Handle) -> u32 {
    let count = handle.unsubmitted();
    let (mut kept, mut first, mut last) = (0, 0, None);
    let mut chain = Vec::new();
    state.tables.direct.follow(state.engine.as_ref().and_then(Engine::epoch));
    for place in 0..count {
        let mut reader =
            Reader { handle, tables: &mut state.tables, last, is_linked: first < place };
        let work = reader.work(place);
        last = reader.last;
        let sqe = handle.sqe(place);
        if let Some(engine) = state.engine.as_mut().filter(|_| sqe.has(flag::DRAIN)) {
            engine.drain();
        }
        chain.extend(work.map(|work| (place, work)));
        if sqe.has(flag::LINK | flag::HARDLINK) && place + 1 < count {
            continue;
        }
        let places = std::mem::replace(&mut first, place + 1)..=place;
        let engine = (!chain.is_empty()).then(|| engage(ring, state, handle)).flatten();
        if !engine.is_some_and(|engine| take_chain(engine, handle, places.clone(), &mut chain)) {
            for place in places {
                handle.move_sqe(place, kept);
                kept += 1;
            }
        }
        chain.clear();
    }
    handle.keep(kept);
    count - kept
}

fn engage<'a>(ring: &Arc<Ring>, state: &'a mut State, handle: Handle) -> Option<&'a mut Engine> {
    if state.engine.is_none() {
        state.engine = Engine::start(ring, handle).inspect_err(|_| NO_ENGINE.give()).ok();
        state.involve(handle);
        let engine = state.engine.as_mut()?;
        engine.mailbox.follow(&state.tables);
        if (0..handle.unsubmitted()).any(|place| handle.sqe(place).has(flag::DRAIN)) {
            engine.drain();
        }
    }
    state.engine.as_mut()
}

/// Returns whether the chain is no longer the kernel's business.
fn take_chain(
    engine: &mut Engine,
    handle: Handle,
    places: std::ops::RangeInclusive<u32>,
    own: &mut Vec<(u32, Work)>,
) -> bool {
    let is_own = |place| own.binary_search_by_key(&place, |(at, _)| *at).is_ok();
    let is_simple = |place: u32| {
        let sqe = handle.sqe(place);
        let follows_own = place.checked_sub(1).is_some_and(is_own);
        is_own(place)
            || (sqe.opcode == op::NOP && sqe.op_flags == 0)
            || (follows_own && Limit::of(&sqe).is_some())
    };
    let is_polled = handle.flags() & setup::IOPOLL != 0;
    let is_apart = places.clone().all(is_simple) && (is_polled || !engine.drains);
    if !is_apart || own.iter().any(|(_, work)| work.may_have_value()) {
        engine.mailbox.veil(handle);
    }
    if !is_apart {
        if is_polled {
            POLLED_CHAIN.give();
        }
        for (place, work) in own.drain(..) {
            handle.set_sqe(place, engine.mailbox.gates.add(&handle.sqe(place), work));
        }
        return false;
    }

    let drains = handle.sqe(*places.start()).has(flag::DRAIN);
    let (mut own, mut places) = (own.drain(..).peekable(), places.peekable());
    let mut steps = std::iter::from_fn(|| {
        let place = places.next()?;
        let Sqe { user_data, flags, .. } = handle.sqe(place);
        let work = own.next_if(|(at, _)| *at == place).map_or_else(|| Work::done(Ok(0)), |it| it.1);
        let next = places.peek().map(|place| handle.sqe(*place));
        let timeout = next.and_then(|sqe| {
            Some(Timeout { user_data: sqe.user_data, flags: sqe.flags, limit: Limit::of(&sqe)? })
        });
        places.next_if(|_| timeout.is_some());
        Some(Step { user_data, flags, work, timeout })
    });
    if let Some(first) = steps.next() {
        engine.run(first, steps.collect::<VecDeque<_>>());
    }
    if drains {
        engine.drain();
    }
    true
}
