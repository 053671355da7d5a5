//! The unfinished calls, and the queues that they wait in: one for each tool and tenant that has any.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use toolfleet_protocol::{CallId, ProcessId, Slug, Status, Timestamp};

use crate::{Interest, Position, Summary, TenantId};

/// A call that waits at a worker counts once more for each so many bytes that it takes there.
const BYTES_PER_WEIGHT: u64 = 8 * 1024;

/// Names a call for as long as it is unfinished.
pub type Key = u32;

#[derive(Default)]
pub struct Calls {
    calls: Slab<Call>,
    /// By the hash of the id. An owner refuses a call whose hash is in use.
    keys: FxHashMap<u64, Key>,
    pub by_position: BTreeMap<Position, Key>,
    pub by_deadline: BTreeSet<(Timestamp, Key)>,
    /// By the oldest page that each needs.
    pub by_page: BTreeSet<(u64, Key)>,
    pub delayed: BTreeSet<(Timestamp, Key)>,
    pub queues: Slab<Queue>,
    queue_keys: FxHashMap<(Slug, TenantId), usize>,
    /// The queues that may have a call to hand out, in the order of their turns.
    turns: VecDeque<usize>,
    pub assignments: FxHashMap<ProcessId, Assignments>,
    pub tenants: FxHashMap<TenantId, TenantUse>,
    pub log_bytes: u64,
    pub blob_bytes: u64,
}

pub struct Call {
    pub summary: Summary,
    pub stage: Stage,
    queue: u32,
    pub was_dispatched: bool,
    /// Its first attempt may be running without a claim.
    pub may_have_started: bool,
    pub subscribers: Vec<(ProcessId, Interest)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    AwaitingApproval,
    Delayed(Timestamp),
    Ready,
    /// `heartbeat` is how many of them the owner had answered by then.
    Assigned {
        worker: ProcessId,
        heartbeat: u32,
    },
}

pub struct Queue {
    pub tool: Slug,
    tenant: TenantId,
    pub ready: BTreeSet<(Timestamp, Key)>,
    calls: u32,
    /// The weight of its calls that are at workers, and not running.
    pub waiting_at_workers: u64,
    pub has_turn: bool,
}

#[derive(Default)]
pub struct Assignments {
    pub calls: FxHashSet<Key>,
    /// The weight of those that are not running.
    pub waiting: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct TenantUse {
    pub calls: u64,
    pub bytes: u64,
}

impl Stage {
    /// Where a call's stored state puts it.
    pub fn of(call: &Summary, heartbeat: u32) -> Self {
        match (call.state.worker, call.state.not_before) {
            _ if call.awaits_approval() => Self::AwaitingApproval,
            (Some(worker), _) => Self::Assigned { worker, heartbeat },
            (None, Some(until)) => Self::Delayed(until),
            (None, None) => Self::Ready,
        }
    }
}

impl Call {
    pub fn worker(&self) -> Option<ProcessId> {
        if let Stage::Assigned { worker, .. } = self.stage { Some(worker) } else { None }
    }

    pub fn is_running(&self) -> bool {
        self.summary.state.status == Status::Running
    }

    fn waiting_weight(&self) -> u64 {
        if self.is_running() { 0 } else { 1 + self.summary.log_bytes / BYTES_PER_WEIGHT }
    }
}

impl Calls {
    pub fn len(&self) -> u64 {
        self.calls.len() as u64
    }

    pub fn key(&self, id: CallId) -> Option<Key> {
        self.key_of_hash(id.hash()).filter(|key| self.get(*key).summary.header.id == id)
    }

    pub fn key_of_hash(&self, hash: u64) -> Option<Key> {
        self.keys.get(&hash).copied()
    }

    pub fn get(&self, key: Key) -> &Call {
        &self.calls[key as usize]
    }

    /// For what no index depends on. [`Calls::change`] is for the summary and the stage.
    pub fn get_mut(&mut self, key: Key) -> &mut Call {
        &mut self.calls[key as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().map(|(_, call)| call)
    }

    pub fn queue(&self, tool: &Slug, tenant: TenantId) -> Option<&Queue> {
        self.queue_keys.get(&(tool.clone(), tenant)).map(|key| &self.queues[*key])
    }

    pub fn insert(&mut self, mut summary: Summary) -> Key {
        let (tool, tenant) = (summary.header.tool.clone(), summary.header.tenant);
        let queue = *self.queue_keys.entry((tool, tenant)).or_insert_with_key(|(tool, _)| {
            let (tool, ready) = (tool.clone(), BTreeSet::new());
            self.queues.insert(Queue { tool, tenant, ready, calls: 0, waiting_at_workers: 0, has_turn: false })
        });
        self.queues[queue].calls += 1;
        // One copy of the slug for the whole queue.
        summary.header.tool = self.queues[queue].tool.clone();
        let key = self.calls.vacant_key() as Key;
        self.keys.insert(summary.header.id.hash(), key);
        self.by_position.insert(Position::of(&summary.header), key);
        self.by_deadline.insert((summary.header.deadline, key));
        self.by_page.insert((summary.trail.oldest_page(), key));
        self.log_bytes += summary.log_bytes;
        self.blob_bytes += summary.blob_bytes;
        let tenant = self.tenants.entry(tenant).or_default();
        (tenant.calls, tenant.bytes) = (tenant.calls + 1, tenant.bytes + summary.log_bytes + summary.blob_bytes);
        let (stage, queue, subscribers) = (Stage::of(&summary, 0), queue as u32, Vec::new());
        self.calls.insert(Call { summary, stage, queue, was_dispatched: false, may_have_started: false, subscribers });
        self.enter_stage(key);
        key
    }

    pub fn remove(&mut self, key: Key) -> Call {
        self.leave_stage(key);
        let call = self.calls.remove(key as usize);
        let (summary, header) = (&call.summary, &call.summary.header);
        self.keys.remove(&header.id.hash());
        self.by_position.remove(&Position::of(header));
        self.by_deadline.remove(&(header.deadline, key));
        self.by_page.remove(&(summary.trail.oldest_page(), key));
        self.log_bytes -= summary.log_bytes;
        self.blob_bytes -= summary.blob_bytes;
        let tenant = self.tenants.get_mut(&header.tenant).expect("it has a call");
        (tenant.calls, tenant.bytes) = (tenant.calls - 1, tenant.bytes - summary.log_bytes - summary.blob_bytes);
        if tenant.calls == 0 {
            self.tenants.remove(&header.tenant);
        }
        self.queues[call.queue as usize].calls -= 1;
        if self.queues[call.queue as usize].calls == 0 {
            let queue = self.queues.remove(call.queue as usize);
            self.queue_keys.remove(&(queue.tool, queue.tenant));
        }
        self.release_memory();
        call
    }

    /// Changes a call's stage, or any of its summary but the header.
    pub fn change(&mut self, key: Key, change: impl FnOnce(&mut Call)) {
        self.leave_stage(key);
        let call = &mut self.calls[key as usize];
        let (page, log_bytes, blob_bytes) =
            (call.summary.trail.oldest_page(), call.summary.log_bytes, call.summary.blob_bytes);
        change(call);
        let summary = &call.summary;
        if summary.trail.oldest_page() != page {
            self.by_page.remove(&(page, key));
            self.by_page.insert((summary.trail.oldest_page(), key));
        }
        if (summary.log_bytes, summary.blob_bytes) != (log_bytes, blob_bytes) {
            self.log_bytes = self.log_bytes + summary.log_bytes - log_bytes;
            self.blob_bytes = self.blob_bytes + summary.blob_bytes - blob_bytes;
            let tenant = self.tenants.get_mut(&summary.header.tenant).expect("it has a call");
            tenant.bytes = tenant.bytes + summary.log_bytes + summary.blob_bytes - log_bytes - blob_bytes;
        }
        self.enter_stage(key);
    }

    pub fn set_stage(&mut self, key: Key, stage: Stage) {
        self.change(key, |call| call.stage = stage);
    }

    /// The queue whose turn it is. It gets another when one of its calls changes, or by [`Calls::wake_all`].
    pub fn next_turn(&mut self) -> Option<usize> {
        while let Some(key) = self.turns.pop_front() {
            if let Some(queue) = self.queues.get_mut(key)
                && std::mem::take(&mut queue.has_turn)
                && !queue.ready.is_empty()
            {
                return Some(key);
            }
        }
        None
    }

    pub fn has_turns(&self) -> bool {
        !self.turns.is_empty()
    }

    pub fn wake_all(&mut self) {
        self.turns.clear();
        for (key, queue) in &mut self.queues {
            queue.has_turn = !queue.ready.is_empty();
            self.turns.extend(queue.has_turn.then_some(key));
        }
    }

    fn wake(&mut self, key: usize) {
        let queue = &mut self.queues[key];
        if !queue.ready.is_empty() && !std::mem::replace(&mut queue.has_turn, true) {
            self.turns.push_back(key);
        }
    }

    fn enter_stage(&mut self, key: Key) {
        let call = &self.calls[key as usize];
        let queue = &mut self.queues[call.queue as usize];
        match call.stage {
            Stage::AwaitingApproval => {}
            Stage::Delayed(until) => drop(self.delayed.insert((until, key))),
            Stage::Ready => drop(queue.ready.insert((call.summary.header.sent_at, key))),
            Stage::Assigned { worker, .. } => {
                let assignments = self.assignments.entry(worker).or_default();
                assignments.calls.insert(key);
                assignments.waiting += call.waiting_weight();
                queue.waiting_at_workers += call.waiting_weight();
            }
        }
        self.wake(call.queue as usize);
    }

    fn leave_stage(&mut self, key: Key) {
        let call = &self.calls[key as usize];
        let queue = &mut self.queues[call.queue as usize];
        match call.stage {
            Stage::AwaitingApproval => {}
            Stage::Delayed(until) => drop(self.delayed.remove(&(until, key))),
            Stage::Ready => drop(queue.ready.remove(&(call.summary.header.sent_at, key))),
            Stage::Assigned { worker, .. } => {
                let assignments = self.assignments.get_mut(&worker).expect("it has a call");
                assignments.calls.remove(&key);
                assignments.waiting -= call.waiting_weight();
                queue.waiting_at_workers -= call.waiting_weight();
            }
        }
        self.wake(call.queue as usize);
    }

    /// After a large backlog has drained.
    fn release_memory(&mut self) {
        if self.calls.is_empty() && self.calls.capacity() > 1 << 14 {
            *self = Self::default();
        }
    }
}
