//! Records as they are stored, passed on by NATS at most once. A reader that misses one goes to the log.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Weak},
};

use async_nats::Subscriber;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;
use toolfleet_protocol::{CallId, Route};

use super::{Record, subjects};
use crate::{Bus, Error, Result, nats::Stored};

/// A reader further behind than this loses the oldest records, so that it holds up nobody and little memory.
const MAILBOX_BYTES: usize = 256 * 1024;
const MAILBOX_RECORDS: usize = 64;

type Mailboxes = Mutex<HashMap<CallId, Arc<Mailbox>>>;
type Subscriptions = Mutex<HashMap<CallId, Weak<Subscription>>>;

/// One gateway's ear: a single subscription for all the calls whose ids carry its route.
pub struct Live {
    bus: Bus,
    route: Route,
    mailboxes: Arc<Mailboxes>,
    subscriptions: Arc<Subscriptions>,
    /// Each listener holds a clone, which counts them.
    crowd: Arc<()>,
    router: JoinHandle<()>,
}

pub struct Listener {
    mailbox: Arc<Mailbox>,
    crowd: Arc<()>,
    source: Source,
}

enum Source {
    Route(Arc<Mailboxes>, CallId),
    Subscription(Arc<Subscription>),
}

/// Shared by all who follow one call. With a copy of each record for each, NATS would cut the gateway off.
struct Subscription {
    mailboxes: Arc<Mutex<Vec<Arc<Mailbox>>>>,
    listed_in: (Arc<Subscriptions>, CallId),
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Mailbox {
    records: Mutex<VecDeque<Record>>,
    arrived: Notify,
}

impl Live {
    pub async fn new(bus: Bus) -> Result<Self> {
        let (route, mailboxes) = (Route::random(), Arc::<Mailboxes>::default());
        let messages = bus.client.subscribe(subjects::live_route(route)).await.map_err(Error::unavailable)?;
        let known = mailboxes.clone();
        let router = sort(messages, move |id| known.lock().get(&id).cloned());
        Ok(Self { bus, route, mailboxes, subscriptions: Arc::default(), crowd: Arc::default(), router })
    }

    pub fn route(&self) -> Route {
        self.route
    }

    /// Whether this gateway still waits for a call that it queued.
    pub fn expects(&self, id: CallId) -> bool {
        self.mailboxes.lock().contains_key(&id)
    }

    pub(crate) fn bus(&self) -> &Bus {
        &self.bus
    }

    pub(crate) async fn listen(&self, id: CallId) -> Result<Listener> {
        let (mailbox, crowd) = (Arc::<Mailbox>::default(), self.crowd.clone());
        let routed = id.parts()[1] == self.route.as_str()
            && Arc::ptr_eq(self.mailboxes.lock().entry(id).or_insert_with(|| mailbox.clone()), &mailbox);
        if routed {
            return Ok(Listener { mailbox, crowd, source: Source::Route(self.mailboxes.clone(), id) });
        }
        let subscription = Box::pin(self.subscribe(id)).await?;
        subscription.mailboxes.lock().push(mailbox.clone());
        Ok(Listener { mailbox, crowd, source: Source::Subscription(subscription) })
    }

    async fn subscribe(&self, id: CallId) -> Result<Arc<Subscription>> {
        if let Some(shared) = self.subscriptions.lock().get(&id).and_then(Weak::upgrade) {
            return Ok(shared);
        }
        let mut messages = self.bus.client.subscribe(subjects::live_call(id)).await.map_err(Error::unavailable)?;
        let mailboxes = Arc::<Mutex<Vec<Arc<Mailbox>>>>::default();
        let all = mailboxes.clone();
        let task = tokio::spawn(async move {
            while let Some(message) = messages.next().await {
                if let Ok(record) = Stored::relayed(message).and_then(|stored| Record::read(&stored)) {
                    all.lock().iter().for_each(|mailbox| mailbox.put(record.clone()));
                }
            }
        });
        let listed_in = (self.subscriptions.clone(), id);
        let subscription = Arc::new(Subscription { mailboxes, listed_in, _task: AbortOnDropHandle::new(task) });
        self.subscriptions.lock().insert(id, Arc::downgrade(&subscription));
        Ok(subscription)
    }
}

fn sort(
    mut messages: Subscriber,
    mailbox_of: impl Fn(CallId) -> Option<Arc<Mailbox>> + Send + 'static,
) -> JoinHandle<()> {
    tokio::spawn(async move {
        while let Some(message) = messages.next().await {
            if let Some(mailbox) = subjects::call_of_live(&message.subject).and_then(&mailbox_of)
                && let Ok(record) = Stored::relayed(message).and_then(|stored| Record::read(&stored))
            {
                mailbox.put(record);
            }
        }
    })
}

impl Mailbox {
    fn put(&self, record: Record) {
        let mut records = self.records.lock();
        let held: usize = records.iter().map(|record| record.events.held_bytes()).sum();
        if held > MAILBOX_BYTES || records.len() == MAILBOX_RECORDS {
            records.clear();
        }
        records.push_back(record);
        self.arrived.notify_one();
    }
}

impl Listener {
    /// About how many listen at this gateway.
    pub fn crowd(&self) -> u32 {
        Arc::strong_count(&self.crowd) as u32
    }

    pub async fn next(&self) -> Record {
        loop {
            if let Some(record) = self.mailbox.records.lock().pop_front() {
                return record;
            }
            self.mailbox.arrived.notified().await;
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        match &self.source {
            Source::Route(mailboxes, id) => drop(mailboxes.lock().remove(id)),
            Source::Subscription(shared) => shared.mailboxes.lock().retain(|it| !Arc::ptr_eq(it, &self.mailbox)),
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let (mut subscriptions, id) = (self.listed_in.0.lock(), &self.listed_in.1);
        if subscriptions.get(id).is_some_and(|listed| listed.strong_count() == 0) {
            subscriptions.remove(id);
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.router.abort();
    }
}
