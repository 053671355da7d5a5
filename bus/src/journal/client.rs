//! Sending requests to owners until they are answered, and taking in what owners send.

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use async_nats::{Subject, Subscriber};
use futures::StreamExt;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use toolfleet_partition::{Answer, Notice, Request};
use toolfleet_protocol::{CallId, ProcessId};

use super::{PartitionId, pages::Pages, wire};
use crate::{
    Bus, Error, Result,
    calls::{Mailboxes, TenantKeys},
};

/// A request is sent again after this, then after twice as long, and so on. A new owner cuts the wait short.
const FIRST_RESEND: Duration = Duration::from_secs(1);
const LONGEST_RESEND: Duration = Duration::from_secs(4);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// One gateway's or worker's access to all calls. Clones share one inbox.
#[derive(Clone)]
pub struct Journal(Arc<Client>);

pub struct Client {
    pub(crate) bus: Bus,
    pub(crate) process: ProcessId,
    pub(crate) keys: TenantKeys,
    pub(crate) pages: Pages,
    pub(crate) mailboxes: Mailboxes,
    /// Set by a worker.
    pub(crate) worker_notices: OnceLock<mpsc::UnboundedSender<Notice>>,
    /// Changes whenever requests may have been lost.
    pub(crate) owner_changes: watch::Sender<()>,
    pending: Mutex<FxHashMap<u64, Pending>>,
    next_number: AtomicU64,
    outbox: mpsc::UnboundedSender<(PartitionId, u64, Request)>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

pub(crate) type LocalRequest = (ProcessId, u64, Request);

/// The owners and clients of this process, which reach each other without going through NATS.
#[derive(Default)]
pub(crate) struct Inboxes {
    pub owners: RwLock<FxHashMap<PartitionId, mpsc::UnboundedSender<LocalRequest>>>,
    clients: RwLock<FxHashMap<ProcessId, Weak<Client>>>,
}

pub(crate) struct Reply {
    pub answer: Answer,
    /// If so, another copy of the request may have been carried out, or may yet be.
    pub was_resent: bool,
}

struct Pending {
    partition: PartitionId,
    request: Request,
    sends: u32,
    resend_at: Instant,
    give_up_at: Option<Instant>,
    reply: oneshot::Sender<Result<Reply>>,
}

impl Journal {
    pub async fn open(bus: &Bus) -> Result<Self> {
        let process = ProcessId::random();
        let subscribe = async |subject: String| bus.client.subscribe(subject).await.map_err(Error::unavailable);
        let (inbox, new_owners) =
            (subscribe(wire::inbox_subject(process)).await?, subscribe(wire::NEW_OWNERS.into()).await?);
        let (keys, (outbox, unsent)) = (TenantKeys::open(bus).await?, mpsc::unbounded_channel());
        let (started, start) = oneshot::channel();
        let tasks = [
            tokio::spawn(send_batches(bus.clone(), process, unsent)),
            tokio::spawn(listen(start, inbox, new_owners, bus.link())),
        ];
        let client = Arc::new(Client {
            bus: bus.clone(),
            process,
            keys,
            pages: Pages::new(bus.clone()),
            mailboxes: Mailboxes::default(),
            worker_notices: OnceLock::new(),
            owner_changes: watch::Sender::new(()),
            pending: Mutex::default(),
            next_number: AtomicU64::new(0),
            outbox,
            _tasks: tasks.map(AbortOnDropHandle::new),
        });
        bus.inboxes.clients.write().insert(process, Arc::downgrade(&client));
        let _ = started.send(Arc::downgrade(&client));
        Ok(Self(client))
    }

    pub fn process(&self) -> ProcessId {
        self.process
    }

    /// Asks the owner of a call's partition, as [`Journal::ask_partition`] does.
    pub(crate) async fn ask(&self, id: CallId, request: Request, patience: Option<Duration>) -> Result<Reply> {
        self.ask_partition(PartitionId::of(id, self.bus.partitions().await?), request, patience).await
    }

    /// Gives [`Error::Unconfirmed`] if the request was sent, and `patience` ran out.
    pub(crate) async fn ask_partition(
        &self,
        partition: PartitionId,
        request: Request,
        patience: Option<Duration>,
    ) -> Result<Reply> {
        struct Forget<'a>(&'a Client, u64);
        impl Drop for Forget<'_> {
            fn drop(&mut self) {
                self.0.pending.lock().remove(&self.1);
            }
        }
        let (number, now, (reply, replied)) =
            (self.next_number.fetch_add(1, Relaxed), Instant::now(), oneshot::channel());
        let give_up_at = patience.map(|patience| now + patience);
        let pending = Pending { partition, request, sends: 0, resend_at: now, give_up_at, reply };
        self.send(number, self.pending.lock().entry(number).insert_entry(pending).get_mut(), now);
        let forget = Forget(self, number);
        let reply = replied.await.unwrap_or(Err(Error::Unconfirmed));
        // Whoever replied has removed it.
        std::mem::forget(forget);
        reply
    }
}

impl Client {
    pub(crate) fn deliver(&self, notices: Vec<Notice>) {
        for notice in notices {
            match notice {
                Notice::Answer { number, answer } => {
                    let pending = self.pending.lock().remove(&number);
                    if let Some(Pending { reply, sends, .. }) = pending {
                        let _ = reply.send(Ok(Reply { answer, was_resent: sends > 1 }));
                    }
                }
                Notice::Record(record) => self.mailboxes.deliver(record),
                Notice::Revoke { .. } | Notice::Ping => {
                    if let Some(notices) = self.worker_notices.get() {
                        let _ = notices.send(notice);
                    }
                }
            }
        }
    }

    /// Sends nothing while there is no connection, so that a caller can then be told that nothing was queued.
    fn send(&self, number: u64, pending: &mut Pending, now: Instant) {
        if self.bus.connected_since().is_none() {
            return;
        }
        pending.resend_at = now + (FIRST_RESEND * (1 << pending.sends.min(8))).min(LONGEST_RESEND);
        pending.sends += 1;
        let request = pending.request.clone();
        match self.bus.inboxes.owners.read().get(&pending.partition) {
            Some(owner) => drop(owner.send((self.process, number, request))),
            None => drop(self.outbox.send((pending.partition, number, request))),
        }
    }

    fn resend(&self, is_due: impl Fn(&Pending) -> bool) {
        let (now, mut pending) = (Instant::now(), self.pending.lock());
        for (_, given_up) in pending.extract_if(|_, it| it.give_up_at.is_some_and(|at| at <= now)) {
            let unsent =
                || self.bus.require_connection().err().unwrap_or(Error::unavailable("there was no connection"));
            let _ = given_up.reply.send(Err(if given_up.sends == 0 { unsent() } else { Error::Unconfirmed }));
        }
        let mut due: Vec<_> = pending.iter_mut().filter(|(_, pending)| is_due(pending)).collect();
        due.sort_unstable_by_key(|(number, _)| **number);
        due.into_iter().for_each(|(number, pending)| self.send(*number, pending, now));
    }

    /// For one partition, or for all.
    fn ask_again(&self, partition: Option<PartitionId>) {
        self.resend(|pending| partition.is_none_or(|partition| partition == pending.partition));
        let is_in_it = |id| partition.is_none_or(|it| self.bus.partition_of(id) == Some(it));
        self.mailboxes.mark_stale(is_in_it);
        self.owner_changes.send_replace(());
    }
}

impl Inboxes {
    pub fn ask_again(&self, partition: PartitionId) {
        let clients: Vec<_> = self.clients.read().values().filter_map(Weak::upgrade).collect();
        clients.iter().for_each(|client| client.ask_again(Some(partition)));
    }

    pub fn client(&self, process: ProcessId) -> Option<Arc<Client>> {
        self.clients.read().get(&process)?.upgrade()
    }
}

async fn listen(
    start: oneshot::Receiver<Weak<Client>>,
    mut inbox: Subscriber,
    mut new_owners: Subscriber,
    mut link: watch::Receiver<Option<Instant>>,
) {
    let Ok(client) = start.await else { return };
    let with_client = |act: &dyn Fn(&Client)| client.upgrade().iter().for_each(|client| act(client));
    let mut checks = tokio::time::interval(CHECK_INTERVAL);
    checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(message) = inbox.next() => with_client(&|client| client.deliver(wire::items(&message.payload))),
            Some(message) = new_owners.next() => for partition in wire::items(&message.payload) {
                with_client(&|client| client.ask_again(Some(partition)));
            },
            Ok(()) = link.changed() => with_client(&|client| client.ask_again(None)),
            now = checks.tick() => with_client(&|client| client.resend(|pending| pending.resend_at <= now.into_std())),
        }
    }
}

async fn send_batches(bus: Bus, process: ProcessId, mut unsent: mpsc::UnboundedReceiver<(PartitionId, u64, Request)>) {
    let (mut ready, mut subjects) = (Vec::new(), HashMap::<_, Subject>::new());
    while unsent.recv_many(&mut ready, 1024).await > 0 {
        let mut batches = FxHashMap::default();
        for (partition, number, request) in ready.drain(..) {
            let batch = batches.entry(partition).or_insert_with(|| wire::Batch::new(bus.client.max_payload()));
            batch.push(&(process, number, request));
        }
        for (partition, batch) in batches {
            let subject = subjects.entry(partition).or_insert_with(|| partition.request_subject().into());
            for message in batch.into_messages() {
                bus.tell(subject.clone(), message).await;
            }
        }
    }
}

impl Deref for Journal {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.bus.inboxes.clients.write().remove(&self.process);
    }
}
