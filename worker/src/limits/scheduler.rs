//! Carries out rounds for one toolkit: plans on the ledgers as last seen, writes them, and lets calls go.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};
use toolfleet_bus::Error;
use toolfleet_protocol::{Tenant, Timestamp};

use super::{
    Permit, Verdict,
    books::Books,
    copies::Key,
    gate::Gates,
    round::{Plan, Queue, Round, Seat, Waiter},
};
use crate::slots::{Slot, Slots};

/// How often holdings are checked for renewal.
const UPKEEP: Duration = Duration::from_millis(300);
/// How long a slot that was waited for is kept for a turn that then went to another worker.
const SPARE_TIME: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub enum Message {
    Request(Gates, Tenant, Waiter),
    Release(Gates),
    Close,
}

pub struct Scheduler {
    books: Books,
    lease: Duration,
    slots: Arc<Slots>,
    inbox: mpsc::UnboundedSender<Message>,
    queues: Vec<Queue>,
    /// Calls that this worker runs, by ledger.
    running: HashMap<Key, u32>,
    spare: Option<(Slot, Instant)>,
    closed: bool,
}

impl Scheduler {
    pub fn new(books: Books, lease: Duration, slots: Arc<Slots>, inbox: mpsc::UnboundedSender<Message>) -> Self {
        Self { books, lease, slots, inbox, queues: Vec::new(), running: HashMap::new(), spare: None, closed: false }
    }

    pub async fn run(
        mut self,
        mut messages: mpsc::UnboundedReceiver<Message>,
        mut link: watch::Receiver<Option<Instant>>,
    ) {
        let Ok(mut changes) = self.books.changes().await else { return };
        let (slots, mut plan, mut inbox) = (self.slots.clone(), Plan::default(), Vec::new());
        // Kept from round to round, so that it keeps its place among those who wait for a slot.
        let mut slot_wait = None;
        while !self.closed {
            slot_wait = plan.wants_slot.map(|user| slot_wait.unwrap_or_else(|| Box::pin(slots.take(user))));
            let busy = !self.queues.is_empty() || !self.books.copies.is_empty() || !self.running.is_empty();
            let upkeep = if self.spare.is_some() { SPARE_TIME } else { UPKEEP };
            let rest = plan.look_again_at.map_or(upkeep, |at| at.remaining().min(upkeep));
            tokio::select! {
                _ = messages.recv_many(&mut inbox, usize::MAX) => {}
                Some((key, change)) = changes.next() => if !self.books.note(&key, change) { continue },
                Some(slot) = async { Some(slot_wait.as_mut()?.await) } => {
                    (self.spare, slot_wait) = (Some((slot, Instant::now())), None);
                }
                Ok(()) = link.changed() => link.mark_changed(),
                () = async { if !rest.is_zero() { tokio::time::sleep(rest).await } }, if busy => {}
            }
            if link.has_changed().unwrap_or(false) {
                self.books.note_outage(link.borrow_and_update().unwrap_or_else(Instant::now));
            }
            while let Some(Some((key, change))) = changes.next().now_or_never() {
                self.books.note(&key, change);
            }
            inbox.extend(std::iter::from_fn(|| messages.try_recv().ok()));
            self.take_in(inbox.drain(..));
            plan = self.round().await;
        }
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

    async fn round(&mut self) -> Plan {
        self.books.tidy(self.queues.iter().flat_map(|queue| queue.gates.iter()).map(|gate| &gate.key)).await;
        let gates = self.queues.iter().flat_map(|queue| queue.gates.iter());
        if !self.books.prepare(gates, self.running.keys()).await {
            self.spare = None;
            return Plan { look_again_at: Some(Timestamp::now() + RETRY_PAUSE), ..Plan::default() };
        }
        let mut spare = self.spare.take();
        let mut round =
            Round::new(&self.books.copies, self.running.clone(), Timestamp::now(), self.books.settling_time());
        round.serve(&mut self.queues, |user| {
            spare.take().and_then(|(slot, _)| slot.transfer(user)).or_else(|| self.slots.try_take(user))
        });
        self.spare = spare.filter(|(_, since)| since.elapsed() < SPARE_TIME && !self.queues.is_empty());
        let (mut plan, writes) = round.finish(&self.queues, self.lease, !self.closed);

        let mut failed = self.books.write(writes.into_values()).await;
        plan.to_save.retain(|key| !failed.contains_key(key));
        failed.extend(self.books.save(plan.to_save.drain()).await);
        for (index, starts) in plan.grants.iter().enumerate() {
            if self.queues[index].gates.iter().all(|gate| !failed.contains_key(&gate.key)) {
                self.let_go(index, starts);
                self.tell_the_rest(index, plan.stopped_at[index].unwrap_or(0));
            }
        }
        if !failed.is_empty() {
            let pause =
                if failed.values().all(|error| *error == Error::Conflict) { Duration::ZERO } else { RETRY_PAUSE };
            plan.look_again_at = Some(Timestamp::now() + pause);
        }
        plan
    }

    fn let_go(&mut self, queue: usize, starts: &[Timestamp]) {
        let Queue { gates, waiters, .. } = &mut self.queues[queue];
        for (start, waiter) in starts.iter().zip(waiters.drain(..starts.len())) {
            for gate in gates.iter().filter(|gate| gate.concurrency.is_some()) {
                *self.running.entry(gate.key.clone()).or_default() += 1;
            }
            let slot = if let Seat::Brought(slot) = waiter.seat { Some(slot) } else { None };
            let permit = Permit { slot, start: *start, gates: gates.clone(), scheduler: self.inbox.clone() };
            let _ = waiter.verdicts.send(Verdict::Go(permit));
        }
    }

    fn tell_the_rest(&mut self, queue: usize, stopped_at: usize) {
        let queue = &mut self.queues[queue];
        for position in 0..queue.waiters.len() {
            if !queue.waiters[position].told {
                let _ = queue.waiters[position].verdicts.send(super::forecast::wait(
                    &self.books.copies,
                    queue,
                    position,
                    stopped_at,
                ));
            }
            let waiter = &mut queue.waiters[position];
            waiter.told = true;
            if let Seat::Brought(slot) = &waiter.seat {
                waiter.seat = Seat::Needed(slot.user());
            }
        }
    }
}
