//! Carries out rounds for one toolkit: plans on the ledgers as last seen, writes them, and lets calls go.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::join_all};
use tokio::sync::{mpsc, watch};
use toolfleet_bus::{Error, Table, Versioned};
use toolfleet_protocol::{Tenant, Timestamp};

use super::{
    Permit, Verdict,
    gate::Gates,
    ledger::{Claimant, Holding, Ledger},
    round::{Known, Queue, Round, Seat, Waiter},
};
use crate::slots::{Slot, Slots};

/// How often holdings are checked for renewal, and how old a ledger may get before it is read again or forgotten.
const UPKEEP: Duration = Duration::from_millis(300);
const STALE_LEDGER: Duration = Duration::from_secs(2);
/// How long a slot that was waited for is kept for a turn that then went to another worker.
const SPARE_TIME: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub enum Message {
    Request(Gates, Tenant, Waiter),
    Release(Gates),
    Close,
}

pub struct Scheduler {
    ledgers: Table<Ledger>,
    worker: String,
    lease: Duration,
    slots: Arc<Slots>,
    inbox: mpsc::UnboundedSender<Message>,
    queues: Vec<Queue>,
    known: HashMap<Arc<str>, Known>,
    /// Calls that this worker runs, by ledger.
    running: HashMap<Arc<str>, u32>,
    spare: Option<(Slot, Instant)>,
    closed: bool,
}

/// What a round leaves to wait for.
#[derive(Default)]
struct Outlook {
    wants_slot: bool,
    look_again_at: Option<Timestamp>,
}

impl Scheduler {
    pub fn new(
        ledgers: Table<Ledger>,
        worker: String,
        lease: Duration,
        slots: Arc<Slots>,
        inbox: mpsc::UnboundedSender<Message>,
    ) -> Self {
        let (queues, known, running) = Default::default();
        Self { ledgers, worker, lease, slots, inbox, queues, known, running, spare: None, closed: false }
    }

    pub async fn run(
        mut self,
        mut messages: mpsc::UnboundedReceiver<Message>,
        mut link: watch::Receiver<Option<Instant>>,
    ) {
        let Ok(mut changes) = self.ledgers.changes(">").await else { return };
        let (slots, mut outlook, mut inbox) = (self.slots.clone(), Outlook::default(), Vec::new());
        // Kept from round to round, so that it keeps its place among those who wait for a slot.
        let mut slot_wait = None;
        while !self.closed {
            slot_wait = slot_wait.or_else(|| Some(Box::pin(slots.take()))).filter(|_| outlook.wants_slot);
            let busy = !self.queues.is_empty() || !self.known.is_empty();
            let upkeep = if self.spare.is_some() { SPARE_TIME } else { UPKEEP };
            let rest = outlook.look_again_at.map_or(upkeep, |at| at.remaining().min(upkeep));
            tokio::select! {
                _ = messages.recv_many(&mut inbox, usize::MAX) => {}
                Some((key, change)) = changes.next() => if !self.note(&key, change) { continue },
                Some(slot) = async { Some(slot_wait.as_mut()?.await) } => {
                    (self.spare, slot_wait) = (Some((slot, Instant::now())), None);
                }
                // Revisions start again if the stream was lost.
                Ok(()) = link.changed() => self.known.clear(),
                () = tokio::time::sleep(rest), if busy => {}
            }
            while let Some(Some((key, change))) = changes.next().now_or_never() {
                self.note(&key, change);
            }
            inbox.extend(std::iter::from_fn(|| messages.try_recv().ok()));
            self.take_in(inbox.drain(..));
            outlook = self.round().await;
        }
    }

    /// Tells whether the change is news about a ledger that matters here.
    fn note(&mut self, key: &str, change: Versioned<Ledger>) -> bool {
        let known = self.known.get_mut(key).filter(|known| known.revision < change.revision);
        known.map(|known| *known = seen(change)).is_some()
    }

    fn take_in(&mut self, messages: impl Iterator<Item = Message>) {
        let mut positions: HashMap<_, _> =
            self.queues.iter().map(|queue| (queue.gates.clone(), queue.tenant.clone())).zip(0..).collect();
        for message in messages {
            match message {
                Message::Request(gates, tenant, waiter) => {
                    let position = *positions.entry((gates.clone(), tenant.clone())).or_insert_with(|| {
                        self.queues.push(Queue { gates, tenant, waiters: Default::default() });
                        self.queues.len() - 1
                    });
                    let waiters = &mut self.queues[position].waiters;
                    waiters.insert(waiters.partition_point(|other| other.accepted_at <= waiter.accepted_at), waiter);
                }
                Message::Release(gates) => {
                    for gate in gates.iter().filter(|gate| gate.concurrency.is_some()) {
                        self.running.entry(gate.key.clone()).and_modify(|count| *count -= 1);
                    }
                }
                Message::Close => self.closed = true,
            }
        }
        self.running.retain(|_, count| *count > 0);
        self.queues.retain_mut(|queue| {
            queue.waiters.retain(|waiter| !waiter.verdicts.is_closed());
            !queue.waiters.is_empty()
        });
    }

    async fn round(&mut self) -> Outlook {
        self.refresh_stale().await;
        let mut spare = self.spare.take();
        let slot = || spare.take().map(|(slot, _)| slot).or_else(|| self.slots.try_take());
        let mut round = Round::plan(&self.worker, &self.known, self.running.clone(), &mut self.queues, slot);
        self.spare = spare.filter(|(_, since)| since.elapsed() < SPARE_TIME && !self.queues.is_empty());
        let writes = self.changed_ledgers(&mut round);
        let Written { stored, failed } = self.write(&round, writes).await;

        for (index, queue) in self.queues.iter_mut().enumerate() {
            if queue.gates.iter().any(|gate| failed.contains_key(&gate.key)) {
                continue;
            }
            for (start, waiter) in round.grants[index].iter().zip(queue.waiters.drain(..round.grants[index].len())) {
                for gate in queue.gates.iter().filter(|gate| gate.concurrency.is_some()) {
                    *self.running.entry(gate.key.clone()).or_default() += 1;
                }
                let slot = if let Seat::Brought(slot) = waiter.seat { Some(slot) } else { None };
                let permit = Permit { slot, start: *start, gates: queue.gates.clone(), scheduler: self.inbox.clone() };
                let _ = waiter.verdicts.send(Verdict::Go(permit));
            }
            for position in 0..queue.waiters.len() {
                if !queue.waiters[position].told {
                    let _ = queue.waiters[position].verdicts.send(round.wait(queue, index, position));
                }
                let waiter = &mut queue.waiters[position];
                waiter.told = true;
                if matches!(waiter.seat, Seat::Brought(_)) {
                    waiter.seat = Seat::Needed;
                }
            }
        }

        let mut outlook = Outlook { wants_slot: round.wants_slot, look_again_at: round.look_again_at };
        self.known.extend(stored);
        if !failed.is_empty() {
            if failed.values().any(|error| *error != Error::Conflict) {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            self.read(failed.into_keys().collect()).await;
            outlook.look_again_at = Some(Timestamp::now());
        }
        outlook
    }

    /// Enters this worker's holdings and claims in the drafts, and gives the keys of those that need writing.
    fn changed_ledgers(&self, round: &mut Round) -> Vec<Arc<str>> {
        let (worker, now, empty) = (&self.worker, round.now, Ledger::default());
        let involved = self
            .known
            .iter()
            .filter(|(_, known)| known.ledger.holders.contains_key(worker) || known.ledger.line.contains_key(worker));
        let keys: HashSet<_> =
            involved.map(|(key, _)| key).chain(round.drafts.keys()).chain(round.running.keys()).cloned().collect();
        let mut needs_writing = |key: &Arc<str>| {
            let (count, claim) = (round.running.get(key).copied(), round.claims.remove(key));
            let draft = round.draft(key);
            match count {
                None => drop(draft.holders.remove(worker)),
                Some(count)
                    if draft
                        .holders
                        .get(worker)
                        .is_some_and(|held| held.count == count && held.until - now > self.lease * 2 / 3) => {}
                Some(count) => drop(draft.holders.insert(worker.clone(), Holding { count, until: now + self.lease })),
            }
            match claim {
                None => drop(draft.line.remove(worker)),
                Some(claim) if draft.line.get(worker).is_some_and(|before| says_the_same(before, &claim)) => {}
                Some(claim) => drop(draft.line.insert(worker.clone(), claim)),
            }
            let changed = *draft != *self.known.get(key).map_or(&empty, |known| &known.ledger);
            draft.holders.retain(|_, holding| holding.until > now);
            changed
        };
        keys.into_iter().filter(|key| needs_writing(key)).collect()
    }

    /// Writes in tiers and stops at a failure, since a rate permit is lost if another gate of its call then fails.
    async fn write(&self, round: &Round<'_>, keys: Vec<Arc<str>>) -> Written {
        let gates = self.queues.iter().flat_map(|queue| queue.gates.iter());
        let tier_of: HashMap<_, _> =
            gates.map(|gate| (&gate.key, gate.rate.as_ref().map(|_| (gate.per, !gate.key.starts_with('='))))).collect();
        let mut tiers = BTreeMap::<_, Vec<_>>::new();
        for key in keys {
            tiers.entry(tier_of.get(&key).copied().flatten()).or_default().push(key);
        }
        let mut written = Written::default();
        for keys in tiers.into_values() {
            let skip = !written.failed.is_empty();
            let swap = async |key: Arc<str>| {
                let ledger = &round.drafts[&key];
                let (revision, ttl) = (
                    self.known.get(&key).map_or(0, |known| known.revision),
                    ledger.matters_until().remaining() + STALE_LEDGER,
                );
                let revision = if skip {
                    Err(Error::Conflict)
                } else {
                    self.ledgers.swap(&key, revision, Some(ledger), Some(ttl)).await
                };
                (key, revision.map(|revision| seen(Versioned { revision, row: Some(ledger.clone()) })))
            };
            for (key, outcome) in join_all(keys.into_iter().map(swap)).await {
                match outcome {
                    Ok(known) => written.stored.push((key, known)),
                    Err(error) => drop(written.failed.insert(key, error)),
                }
            }
        }
        written
    }

    /// Forgets ledgers that no longer matter here, and reads again those where a missed release would stall us.
    async fn refresh_stale(&mut self) {
        let gates = || self.queues.iter().flat_map(|queue| queue.gates.iter());
        let needed: HashSet<_> = gates().map(|gate| &gate.key).collect();
        let (worker, now) = (&self.worker, Timestamp::now());
        self.known.retain(|key, Known { ledger, seen_at, .. }| {
            needed.contains(key)
                || now - *seen_at < STALE_LEDGER
                || ledger.holders.contains_key(worker)
                || ledger.line.contains_key(worker)
        });
        let is_stale = |key: &Arc<str>| self.known.get(key).is_some_and(|known| now - known.seen_at > STALE_LEDGER);
        let stale: HashSet<_> =
            gates().filter(|gate| gate.concurrency.is_some()).map(|gate| gate.key.clone()).filter(is_stale).collect();
        self.read(stale.into_iter().collect()).await;
    }

    async fn read(&mut self, keys: Vec<Arc<str>>) {
        let reads = join_all(keys.iter().map(|key| self.ledgers.get(key))).await;
        self.known.extend(keys.into_iter().zip(reads).filter_map(|(key, read)| Some((key, seen(read.ok()?)))));
    }
}

#[derive(Default)]
struct Written {
    stored: Vec<(Arc<str>, Known)>,
    failed: HashMap<Arc<str>, Error>,
}

fn seen(ledger: Versioned<Ledger>) -> Known {
    Known { revision: ledger.revision, ledger: ledger.row.unwrap_or_default(), seen_at: Timestamp::now() }
}

/// Whether a claim is near enough to the one in the ledger to spare a write.
fn says_the_same(before: &Claimant, now: &Claimant) -> bool {
    (&before.tenant, before.oldest) == (&now.tenant, now.oldest) && before.count.abs_diff(now.count) <= before.count / 4
}
