//! One pass over the calls that wait at this worker: who may go, and what that does to the ledgers. No I/O.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::sync::mpsc;
use toolfleet_protocol::{Scope, Tenant, Timestamp, WaitReason, Waiting};

use super::{
    Verdict,
    gate::{Gate, Gates},
    ledger::{Claimant, Ledger, Rank},
};
use crate::slots::Slot;

/// Permits are taken this early, to hide the write. Having the turn, a worker takes those of twice this time at once.
const LEAD: Duration = Duration::from_millis(10);
/// How long capacity is left to a worker that is ahead in line, before it counts as gone.
const GRACE: Duration = Duration::from_millis(50);
/// How many calls of one user wait in a worker.
const CROWD: usize = 256;

/// Calls with the same gates and tenant, oldest first.
pub struct Queue {
    pub gates: Gates,
    pub tenant: Tenant,
    pub waiters: VecDeque<Waiter>,
}

pub struct Waiter {
    pub accepted_at: Timestamp,
    pub seat: Seat,
    /// Whether it has been told to wait.
    pub told: bool,
    pub verdicts: mpsc::UnboundedSender<Verdict>,
}

/// A permit is only taken for a call that has a slot, or it would go stale waiting for one.
pub enum Seat {
    Brought(Slot),
    Needed,
    /// The call has one and keeps it.
    Kept,
}

/// A ledger as last seen.
#[derive(Default)]
pub struct Known {
    pub revision: u64,
    pub ledger: Ledger,
    pub seen_at: Timestamp,
}

pub struct Round<'a> {
    pub worker: &'a str,
    pub now: Timestamp,
    known: &'a HashMap<Arc<str>, Known>,
    /// Calls that this worker runs, by ledger, those of this round included.
    pub running: HashMap<Arc<str>, u32>,
    /// The ledgers that were looked at, as they should be after this round.
    pub drafts: HashMap<Arc<str>, Ledger>,
    /// For each queue, the start times of its first waiters.
    pub grants: Vec<Vec<Timestamp>>,
    /// Where this worker's most deserving call is stuck at each ledger.
    pub claims: HashMap<Arc<str>, Claimant>,
    /// For each queue, the position of the gate that stopped it.
    stopped_at: Vec<Option<usize>>,
    turns: HashSet<Arc<str>>,
    pub wants_slot: bool,
    pub look_again_at: Option<Timestamp>,
}

impl<'a> Round<'a> {
    /// Serves the queues by rank until none can move. `slot` tries to find one for a call that has none.
    pub fn plan(
        worker: &'a str,
        known: &'a HashMap<Arc<str>, Known>,
        running: HashMap<Arc<str>, u32>,
        queues: &mut [Queue],
        mut slot: impl FnMut() -> Option<Slot>,
    ) -> Self {
        let (drafts, claims, turns) = Default::default();
        let (grants, stopped_at) = (vec![Vec::new(); queues.len()], vec![None; queues.len()]);
        let now = Timestamp::now();
        let mut round = Self {
            worker,
            now,
            known,
            running,
            drafts,
            grants,
            claims,
            stopped_at,
            turns,
            wants_slot: false,
            look_again_at: None,
        };
        let mut order: BinaryHeap<_> =
            (0..queues.len()).filter_map(|index| Some((Reverse(round.rank(&queues[index], 0)?), index))).collect();
        while let Some((Reverse(rank), index)) = order.pop() {
            let (queue, next) = (&mut queues[index], round.grants[index].len());
            // Another queue of the same tenant may have had a turn since this one was ranked.
            if let Some(current) = round.rank(queue, next).filter(|current| *current != rank) {
                order.push((Reverse(current), index));
                continue;
            }
            let start = match round.start_for(queue, next) {
                Ok(start) => start,
                Err(gate) => {
                    round.stop(queue, index, gate);
                    continue;
                }
            };
            let seat = &mut queue.waiters[next].seat;
            if matches!(seat, Seat::Needed) {
                let Some(slot) = slot() else {
                    round.wants_slot = true;
                    continue;
                };
                *seat = Seat::Brought(slot);
            }
            round.grant(queue, index, start);
            order.extend(round.rank(queue, next + 1).map(|rank| (Reverse(rank), index)));
        }
        round
    }

    pub fn draft(&mut self, key: &Arc<str>) -> &mut Ledger {
        let known = self.known;
        self.drafts
            .entry(key.clone())
            .or_insert_with(|| known.get(key).map(|known| known.ledger.clone()).unwrap_or_default())
    }

    fn rank(&mut self, queue: &Queue, position: usize) -> Option<Rank> {
        let accepted_at = queue.waiters.get(position)?.accepted_at;
        Some(self.draft(&queue.gates[0].key).rank(&queue.tenant, accepted_at))
    }

    /// When a waiter may start, or the position of the gate that stops it.
    fn start_for(&mut self, queue: &Queue, position: usize) -> Result<Timestamp, usize> {
        // Narrow gates first: a call that its own limit holds back must not stand in the line that all share.
        let gates = queue.gates.iter().enumerate().rev();
        let mut start = self.now;
        for (index, gate) in gates.clone() {
            start = start.max(self.capacity_at(gate).ok_or(index)?);
        }
        for (index, gate) in gates {
            self.have_turn(gate, &queue.tenant, queue.waiters[position].accepted_at).then_some(()).ok_or(index)?;
        }
        Ok(start)
    }

    fn capacity_at(&mut self, gate: &Gate) -> Option<Timestamp> {
        let (now, worker) = (self.now, self.worker);
        let ours = self.running.get(&gate.key).copied().unwrap_or(0);
        let lead = if self.turns.contains(&gate.key) { 2 * LEAD } else { LEAD };
        let ledger = self.draft(&gate.key);
        if gate.concurrency.is_some_and(|most| ledger.held_by_others(worker, now) + ours >= most.get()) {
            let lapses_at = ledger.holders.values().map(|holding| holding.until).filter(|until| *until > now).min();
            self.look_again_by(lapses_at.unwrap_or(now + GRACE));
            return None;
        }
        let start = gate.rate.as_ref().map_or(now, |pace| ledger.earliest(pace, now, 0));
        if start > now + lead {
            self.look_again_by(start - LEAD);
            return None;
        }
        Some(start)
    }

    fn have_turn(&mut self, gate: &Gate, tenant: &Tenant, accepted_at: Timestamp) -> bool {
        let (worker, has_begun) = (self.worker, self.turns.contains(&gate.key));
        let seen_at = self.known.get(&gate.key).map(|known| known.seen_at).unwrap_or_default();
        let ledger = self.draft(&gate.key);
        let ours = ledger.rank(tenant, accepted_at);
        // A turn goes on past older calls elsewhere, which keeps writes few. At a concurrency limit it ends for another tenant.
        let yields_to = |other: &Claimant| !has_begun || (gate.rate.is_none() && other.tenant != *tenant);
        let is_ahead = |(holder, other): &(&String, &Claimant)| {
            *holder != worker && yields_to(other) && ledger.rank(&other.tenant, other.oldest) < ours
        };
        let Some(first) =
            ledger.line.iter().filter(is_ahead).min_by_key(|(_, other)| ledger.rank(&other.tenant, other.oldest))
        else {
            return true;
        };
        let first = first.0.clone();
        let free_since =
            gate.rate.as_ref().map_or(seen_at, |pace| ledger.earliest(pace, seen_at, 0) - LEAD).max(seen_at);
        if has_begun || self.now < free_since + GRACE {
            self.look_again_by(free_since + GRACE);
            return false;
        }
        // It joins the line again if it is alive.
        self.draft(&gate.key).line.remove(&first);
        self.have_turn(gate, tenant, accepted_at)
    }

    fn grant(&mut self, queue: &Queue, index: usize, start: Timestamp) {
        let now = self.now;
        for gate in queue.gates.iter() {
            let ledger = self.draft(&gate.key);
            gate.rate.iter().for_each(|pace| ledger.spend(pace, start));
            if gate.per == Scope::Everyone {
                ledger.note_turn(&queue.tenant, now);
            }
            if gate.concurrency.is_some() {
                *self.running.entry(gate.key.clone()).or_default() += 1;
            }
            self.turns.insert(gate.key.clone());
        }
        self.grants[index].push(start);
    }

    fn stop(&mut self, queue: &Queue, index: usize, gate: usize) {
        self.stopped_at[index] = Some(gate);
        let (key, granted) = (&queue.gates[gate].key, self.grants[index].len());
        let (oldest, newest) = (&queue.waiters[granted], queue.waiters.back().expect("one was just read"));
        let claimant = || Claimant {
            tenant: queue.tenant.clone(),
            oldest: oldest.accepted_at,
            newest: newest.accepted_at,
            count: queue.waiters.len() - granted,
        };
        // Queues stop in order of rank.
        self.claims.entry(key.clone()).or_insert_with(claimant);
    }

    fn look_again_by(&mut self, at: Timestamp) {
        self.look_again_at = Some(self.look_again_at.map_or(at, |before| before.min(at)));
    }

    /// What to tell the waiter that is left at `position` of a queue, once the round's grants are taken off it.
    pub fn wait(&self, queue: &Queue, index: usize, position: usize) -> Verdict {
        let accepted_at = queue.waiters[position].accepted_at;
        let (mut not_before, mut until) = (self.now, self.now);
        for (gate, pace) in queue.gates.iter().filter_map(|gate| Some((gate, gate.rate.as_ref()?))) {
            let Some(ledger) = self.drafts.get(&gate.key) else { continue };
            let is_older = |(holder, other): &(&String, &Claimant)| {
                *holder != self.worker && other.tenant == queue.tenant && other.newest <= accepted_at
            };
            let elsewhere: usize = ledger.line.iter().filter(is_older).map(|(_, other)| other.count).sum();
            until = until.max(ledger.earliest(pace, self.now, position + elsewhere));
            // Counts in the line may be a quarter out of date.
            not_before = not_before.max(ledger.earliest(pace, self.now, position + elsewhere * 3 / 4));
        }
        let gate = &queue.gates[self.stopped_at[index].unwrap_or(0)];
        let waiting = match (&gate.rate, gate.concurrency) {
            (Some(pace), most) if most.is_none() || until > self.now + LEAD => {
                let windows: Vec<_> = [&pace.even].into_iter().chain(&pace.caps).map(ToString::to_string).collect();
                let message = format!("waiting for the rate limit of {}", windows.join(" and "));
                Waiting { reason: WaitReason::RateLimit, message, until: Some(until) }
            }
            (_, most) => {
                let message = format!(
                    "waiting for one of the {} calls that may run at once to end",
                    most.map_or(0, |most| most.get())
                );
                Waiting { reason: WaitReason::Concurrency, message, until: None }
            }
        };
        Verdict::Wait { waiting, not_before, crowded: gate.per == Scope::User && position >= CROWD }
    }
}
