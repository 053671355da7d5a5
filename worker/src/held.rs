//! The calls that this worker holds: their leases, and the way to stop each.

use std::{
    collections::{HashMap, hash_map},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::MissedTickBehavior};
use toolfleet_bus::{Delivery, Error, Head, Record};
use toolfleet_protocol::{CallId, lifecycle::Interruption};

use crate::worker::Core;

/// Why a worker lets go of a call before its tool is done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Interrupted(Interruption),
    /// Somebody else has written to the log, so the call is no longer ours.
    Fenced,
    /// The worker is shutting down.
    Leaving,
}

pub struct Hold {
    pub delivery: Delivery,
    /// Whether the log says that this worker is running the call.
    pub claimed: AtomicBool,
    /// The sequence of this worker's last append.
    pub position: AtomicU64,
    stop: OnceLock<Stop>,
    stopped: Notify,
}

impl Hold {
    pub fn stop(&self, why: Stop) {
        let _ = self.stop.set(why);
        self.stopped.notify_waiters();
    }

    pub fn stop_reason(&self) -> Option<Stop> {
        self.stop.get().copied()
    }

    pub async fn stopped(&self) -> Stop {
        loop {
            let notified = self.stopped.notified();
            if let Some(why) = self.stop_reason() {
                return why;
            }
            notified.await;
        }
    }
}

#[derive(Default)]
pub struct Held(Mutex<HashMap<CallId, Arc<Hold>>>);

impl Held {
    /// Gives `None` for a second delivery of a call that is held already.
    pub fn insert(&self, delivery: Delivery) -> Option<Arc<Hold>> {
        let mut held = self.0.lock();
        let hash_map::Entry::Vacant(place) = held.entry(delivery.entry.envelope.id) else { return None };
        let hold =
            Hold { delivery, claimed: false.into(), position: 0.into(), stop: OnceLock::new(), stopped: Notify::new() };
        Some(place.insert(Arc::new(hold)).clone())
    }

    pub fn remove(&self, id: CallId) {
        self.0.lock().remove(&id);
    }

    pub fn contains(&self, id: CallId) -> bool {
        self.0.lock().contains_key(&id)
    }

    pub fn running(&self) -> usize {
        self.0.lock().values().filter(|hold| hold.claimed.load(Relaxed)).count()
    }

    pub fn stop(&self, id: CallId, why: Stop) {
        if let Some(hold) = self.0.lock().get(&id) {
            hold.stop(why);
        }
    }

    /// Renews every lease, also during a drain, and stops the tools of calls that were ended or taken over.
    pub async fn keep_leases(core: Arc<Core>) {
        let all = || core.held.0.lock().values().cloned().collect::<Vec<_>>();
        let every_third_of_a_lease = || {
            let mut ticks = tokio::time::interval(core.settings.lease / 3);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            (ticks, core.bus.link())
        };
        let renew = async {
            let (mut ticks, mut link) = every_third_of_a_lease();
            loop {
                tokio::select! { _ = ticks.tick() => {}, Ok(()) = link.changed() => {} }
                for hold in all() {
                    hold.delivery.renew_lease().await;
                }
            }
        };
        // Apart from renewing, which must not wait for these reads.
        let verify = async {
            let (mut ticks, mut link) = every_third_of_a_lease();
            loop {
                tokio::select! { _ = ticks.tick() => {}, Ok(()) = link.changed() => {} }
                let claimed: Vec<_> = all().into_iter().filter(|hold| hold.claimed.load(Relaxed)).collect();
                stream::iter(claimed).for_each_concurrent(32, |hold| verify_claim(&core, hold)).await;
            }
        };
        tokio::join!(renew, verify);
    }
}

async fn verify_claim(core: &Core, hold: Arc<Hold>) {
    // A leader that has been replaced may answer with a record from before our claim.
    let is_anothers = |record: &Record| {
        record.sequence > hold.position.load(Relaxed) && record.state.worker.as_ref() != Some(&core.id)
    };
    match core.bus.head(&hold.delivery.entry.envelope).await {
        Ok(Head::Record(record)) if is_anothers(&record) => hold.stop(Stop::Fenced),
        Err(Error::Gone) => hold.stop(Stop::Fenced),
        _ => {}
    }
}
