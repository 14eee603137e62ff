//! Submission and completion queues (Base §3.3.1).

use std::collections::{BTreeMap, VecDeque};

use nvmelab_drive::{Access, Answer};
use nvmelab_media::Hint;
use nvmelab_spec::{Command, Completion};
use zerocopy::IntoBytes;

use crate::doorbell::{Doorbell, Shadow};
use crate::host::{Host, Unreachable};

/// The geometry of a queue in host memory.
#[derive(Clone, Copy)]
struct Ring {
    base: u64,
    entries: u32,
}

impl Ring {
    fn distance(self, from: u32, to: u32) -> u32 {
        if to >= from { to - from } else { to + self.entries - from }
    }

    fn after(self, index: u32) -> u32 {
        if index + 1 == self.entries { 0 } else { index + 1 }
    }

    /// Cannot overflow in a queue that has passed `check`.
    fn address<T>(self, index: u32) -> u64 {
        self.base + u64::from(index) * size_of::<T>() as u64
    }

    /// Its address and its length in bytes.
    fn extent<T>(self) -> (u64, usize) {
        (self.base, self.entries as usize * size_of::<T>())
    }

    /// For so many entries from an index on, as far as the end of the ring.
    #[inline]
    fn hint<T>(self, host: &dyn Host, index: u32, count: usize, access: Access) -> Hint {
        let length = count.min((self.entries - index) as usize) * size_of::<T>();
        host.hint(self.address::<T>(index), length, access)
    }

    fn check<T>(self, host: &dyn Host, access: Access) -> Result<(), Unreachable> {
        let (base, length) = self.extent::<T>();
        host.check(base, length, access)
    }
}

/// Whether the host has written an impossible value to a queue's doorbell. If it has, the queue
/// is left alone until the host deletes it (Base §3.3.1.2).
#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Sound,
    Broken { reported: bool },
}

impl Health {
    fn take_news(&mut self) -> bool {
        let news = *self == Self::Broken { reported: false };
        if news {
            *self = Self::Broken { reported: true };
        }
        news
    }
}

/// Each queue is on cache lines of its own, since its neighbours may have other threads.
#[repr(align(128))]
pub struct SubmissionQueue {
    pub id: u16,
    pub cqid: u16,
    pub doorbell: Doorbell,
    pub fetched: u64,
    /// How many of those a worker has run.
    pub in_parallel: u64,
    /// When its completion queue last admitted commands from it, by that queue's count of turns.
    pub last_turn: u64,
    ring: Ring,
    head: u32,
    tail: u32,
    health: Health,
}

impl SubmissionQueue {
    pub fn new(id: u16, base: u64, entries: u32, cqid: u16) -> Self {
        let (ring, doorbell) = (Ring { base, entries }, Doorbell::tail_of(id));
        Self {
            id,
            cqid,
            doorbell,
            fetched: 0,
            in_parallel: 0,
            last_turn: 0,
            ring,
            head: 0,
            tail: 0,
            health: Health::Sound,
        }
    }

    pub fn check_memory(&self, host: &dyn Host) -> Result<(), Unreachable> {
        self.ring.check::<Command>(host, Access::Read)
    }

    #[expect(clippy::cast_possible_truncation, reason = "a queue has at most 65536 entries")]
    pub fn head(&self) -> u16 {
        self.head as u16
    }

    pub fn tail(&self) -> u32 {
        self.tail
    }

    /// Reads the doorbell, and returns how many commands are waiting.
    #[inline]
    pub fn waiting(&mut self, host: &dyn Host, shadow: Option<Shadow>) -> Result<u32, Unreachable> {
        if self.health != Health::Sound {
            return Ok(0);
        }
        let tail = self.doorbell.read(host, shadow, self.tail)?;
        let before = self.ring.distance(self.head, self.tail);
        if tail >= self.ring.entries || self.ring.distance(self.head, tail) < before {
            self.health = Health::Broken { reported: false };
            return Ok(0);
        }
        self.tail = tail;
        Ok(self.ring.distance(self.head, tail))
    }

    /// Starts to fetch the next entries from the host's core.
    #[inline]
    pub fn prefetch(&self, host: &dyn Host, count: usize) {
        self.ring.hint::<Command>(host, self.head, count, Access::Read).fetch();
    }

    /// Copies out the next commands, which [`Self::waiting`] has counted.
    #[inline]
    pub fn peek(&self, host: &dyn Host, into: &mut [Command]) -> Result<(), Unreachable> {
        let until_wrap = (self.ring.entries - self.head) as usize;
        let (first, second) = into.split_at_mut(until_wrap.min(into.len()));
        host.read(self.ring.address::<Command>(self.head), first.as_mut_bytes())?;
        host.read(self.ring.base, second.as_mut_bytes())
    }

    /// Takes that many of the waiting commands.
    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "a queue has at most 65536 entries")]
    pub fn advance(&mut self, count: usize) {
        let head = self.head + count as u32;
        self.head = head.checked_sub(self.ring.entries).unwrap_or(head);
        self.fetched += count as u64;
    }
}

#[repr(align(128))]
pub struct CompletionQueue {
    pub id: u16,
    /// A polled queue has no vector.
    pub vector: Option<u16>,
    pub doorbell: Doorbell,
    ring: Ring,
    head: u32,
    tail: u32,
    phase: bool,
    health: Health,
    /// Completions that the host cannot see yet. Adding one never fails.
    pending: VecDeque<Answer>,
    /// How many it has posted since [`Self::post`] was last called, and how many of those call for an
    /// interrupt.
    posted: (usize, usize),
    /// Whether work is waiting for the host to free a slot.
    starved: bool,
    turns: u64,
    /// How often its head has been seen to move.
    pub acknowledgements: u64,
}

impl CompletionQueue {
    pub fn new(id: u16, base: u64, entries: u32, vector: Option<u16>) -> Self {
        Self {
            id,
            vector,
            doorbell: Doorbell::head_of(id),
            ring: Ring { base, entries },
            head: 0,
            tail: 0,
            phase: true,
            health: Health::Sound,
            pending: VecDeque::new(),
            posted: (0, 0),
            starved: false,
            turns: 0,
            acknowledgements: 0,
        }
    }

    pub fn check_memory(&self, host: &dyn Host) -> Result<(), Unreachable> {
        self.ring.check::<Completion>(host, Access::Write)
    }

    pub fn head(&self) -> u32 {
        self.head
    }

    pub fn is_starved(&self) -> bool {
        self.starved
    }

    pub fn read_head(
        &mut self,
        host: &dyn Host,
        shadow: Option<Shadow>,
    ) -> Result<(), Unreachable> {
        if self.health == Health::Sound {
            let head = self.doorbell.read(host, shadow, self.head)?;
            let posted = self.ring.distance(self.head, self.tail);
            if head < self.ring.entries && self.ring.distance(self.head, head) <= posted {
                self.acknowledgements += u64::from(self.head != head);
                self.head = head;
            } else {
                self.health = Health::Broken { reported: false };
            }
        }
        Ok(())
    }

    /// How many slots are free. The doorbell is read only if fewer than `wanted` seem to be.
    #[inline]
    fn free(
        &mut self,
        host: &dyn Host,
        shadow: Option<Shadow>,
        wanted: usize,
    ) -> Result<usize, Unreachable> {
        let free = |queue: &Self| match queue.health {
            Health::Sound => queue.ring.distance(queue.ring.after(queue.tail), queue.head) as usize,
            Health::Broken { .. } => 0,
        };
        if free(self) < wanted {
            self.read_head(host, shadow)?;
        }
        self.starved = free(self) < wanted;
        Ok(free(self))
    }

    /// How many of `commands` can be taken on now, each with a slot for its completion. Commands
    /// in flight have `held` some slots already.
    #[inline]
    pub fn admit(
        &mut self,
        host: &dyn Host,
        shadow: Option<Shadow>,
        held: usize,
        commands: usize,
    ) -> Result<usize, Unreachable> {
        let promised = self.pending.len() + held;
        Ok(self.free(host, shadow, promised + commands)?.saturating_sub(promised).min(commands))
    }

    /// Starts to take the next slots from the host's core.
    #[inline]
    pub fn prefetch(&self, host: &dyn Host, count: usize) {
        self.ring.hint::<Completion>(host, self.tail, count, Access::Write).claim();
    }

    /// Notes that it has admitted commands from a submission queue.
    #[inline]
    pub fn count_turn(&mut self, sq: &mut SubmissionQueue) {
        self.turns += 1;
        sq.last_turn = self.turns;
    }

    /// Posts a completion at once, unless others are pending or no slot is known to be free.
    #[inline(always)]
    pub fn complete(&mut self, host: &dyn Host, answer: Answer) -> Result<(), Unreachable> {
        let is_full = self.ring.after(self.tail) == self.head || self.health != Health::Sound;
        if is_full || !self.pending.is_empty() {
            self.pending.push_back(answer);
            return Ok(());
        }
        self.publish(host, answer)
    }

    #[inline(always)]
    fn publish(
        &mut self,
        host: &dyn Host,
        Answer { mut completion, interrupts }: Answer,
    ) -> Result<(), Unreachable> {
        completion.status.set_phase(self.phase);
        host.publish(self.ring.address::<Completion>(self.tail), completion)?;
        self.tail = self.ring.after(self.tail);
        self.phase ^= self.tail == 0;
        self.posted = (self.posted.0 + 1, self.posted.1 + usize::from(interrupts));
        Ok(())
    }

    /// Forgets the unposted completions of a submission queue.
    pub fn discard(&mut self, sqid: u16) {
        self.pending.retain(|answer| answer.completion.sqid != sqid);
    }

    /// Posts as many pending completions as fit. If any have been posted since the last call, it
    /// returns how many of those call for an interrupt.
    #[inline]
    pub fn post(
        &mut self,
        host: &dyn Host,
        shadow: Option<Shadow>,
    ) -> Result<Option<usize>, Unreachable> {
        if !self.pending.is_empty() {
            let was_starved = self.starved;
            let mut free = self.free(host, shadow, self.pending.len())?;
            self.starved |= was_starved;
            while free > 0
                && let Some(answer) = self.pending.pop_front()
            {
                self.publish(host, answer)?;
                free -= 1;
            }
        }
        let (posted, interrupting) = std::mem::take(&mut self.posted);
        Ok((posted > 0).then_some(interrupting))
    }
}

/// The queues that exist, by identifier. Identifier 0 is the admin pair.
#[derive(Default)]
pub struct Queues {
    sqs: Vec<Option<SubmissionQueue>>,
    cqs: Vec<Option<CompletionQueue>>,
    /// The submission queues, in the order of their turns.
    order: Vec<u16>,
    /// Whether a trapped write has reached a head doorbell since the heads were last checked.
    pub heads_moved: bool,
    /// Whether a queue has missed its turn in this round, for want of a completion slot.
    pub missed_turn: bool,
}

/// A list is no longer than the host has needed, since each turn may search it.
fn place<T>(list: &mut Vec<Option<T>>, id: u16) -> &mut Option<T> {
    list.resize_with(list.len().max(usize::from(id) + 1), || None);
    &mut list[usize::from(id)]
}

impl Queues {
    pub fn has_sq(&self, id: u16) -> bool {
        matches!(self.sqs.get(usize::from(id)), Some(Some(_)))
    }

    pub fn has_cq(&self, id: u16) -> bool {
        matches!(self.cqs.get(usize::from(id)), Some(Some(_)))
    }

    pub fn has_doorbell(&self, slot: u16) -> bool {
        if slot.is_multiple_of(2) { self.has_sq(slot / 2) } else { self.has_cq(slot / 2) }
    }

    /// Gives the first turns to the queues that have waited longest. Otherwise one that shares a full
    /// completion queue would find each free slot taken by an earlier one.
    #[cold]
    pub fn reorder(&mut self) {
        let sqs = &self.sqs;
        self.order.sort_unstable_by_key(|id| sqs[usize::from(*id)].as_ref().map(|sq| sq.last_turn));
    }

    pub fn sq_in_turn(&self, turn: usize) -> Option<u16> {
        self.order.get(turn).copied()
    }

    /// A submission queue and the queue that its completions go to.
    #[inline]
    pub fn pair(&mut self, sqid: u16) -> Option<(&mut SubmissionQueue, &mut CompletionQueue)> {
        let sq = self.sqs.get_mut(usize::from(sqid))?.as_mut()?;
        let cq = self.cqs[usize::from(sq.cqid)].as_mut()?;
        Some((sq, cq))
    }

    /// Each submission queue, with its completion queue.
    pub fn pairs(&self) -> impl Iterator<Item = (&SubmissionQueue, &CompletionQueue)> {
        let sqs = self.sqs.iter().flatten();
        sqs.filter_map(|sq| Some((sq, self.cqs[usize::from(sq.cqid)].as_ref()?)))
    }

    /// Whether a queue on this vector had entries for the host when its head was last read.
    pub fn has_unread(&self, vector: u16) -> bool {
        self.cqs.iter().flatten().any(|cq| cq.vector == Some(vector) && cq.head != cq.tail)
    }

    /// The address and length of each queue.
    pub fn extents(&self) -> impl Iterator<Item = (u64, usize)> {
        let sqs = self.sqs.iter().flatten().map(|sq| sq.ring.extent::<Command>());
        sqs.chain(self.cqs.iter().flatten().map(|cq| cq.ring.extent::<Completion>()))
    }

    pub fn sqs(&mut self) -> impl Iterator<Item = &mut SubmissionQueue> {
        self.sqs.iter_mut().flatten()
    }

    pub fn cqs(&mut self) -> impl Iterator<Item = &mut CompletionQueue> {
        self.cqs.iter_mut().flatten()
    }

    /// Each I/O completion queue that is in use, with its submission queues.
    pub fn io_groups(&mut self) -> Vec<(&mut CompletionQueue, Vec<&mut SubmissionQueue>)> {
        let mut by_cqid = BTreeMap::<_, Vec<_>>::new();
        for sq in self.sqs.iter_mut().skip(1).flatten() {
            by_cqid.entry(sq.cqid).or_default().push(sq);
        }
        let cqs = self.cqs.iter_mut().flatten();
        cqs.filter_map(|cq| by_cqid.remove(&cq.id).map(|sqs| (cq, sqs))).collect()
    }

    pub fn add_sq(&mut self, queue: SubmissionQueue) {
        let id = queue.id;
        *place(&mut self.sqs, id) = Some(queue);
        self.order.push(id);
    }

    pub fn add_cq(&mut self, queue: CompletionQueue) {
        let id = queue.id;
        *place(&mut self.cqs, id) = Some(queue);
    }

    pub fn remove_sq(&mut self, id: u16) -> Option<SubmissionQueue> {
        self.order.retain(|other| *other != id);
        self.sqs.get_mut(usize::from(id))?.take()
    }

    pub fn remove_cq(&mut self, id: u16) -> Option<CompletionQueue> {
        self.cqs.get_mut(usize::from(id))?.take()
    }

    /// Whether a submission queue or its completion queue has broken since this was last asked.
    #[inline]
    pub fn take_breakage_of(&mut self, sqid: u16) -> bool {
        self.pair(sqid).is_some_and(|(sq, cq)| sq.health.take_news() | cq.health.take_news())
    }

    /// Reads every head doorbell, and returns whether a queue has newly broken.
    pub fn check_heads(
        &mut self,
        host: &dyn Host,
        shadow: Option<Shadow>,
    ) -> Result<bool, Unreachable> {
        self.heads_moved = false;
        self.cqs().try_fold(false, |broken, cq| {
            cq.read_head(host, shadow)?;
            Ok(cq.health.take_news() || broken)
        })
    }
}
