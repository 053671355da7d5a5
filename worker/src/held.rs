//! The calls that this worker holds, and the way to stop each.

use std::{
    collections::hash_map::Entry,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use toolfleet_bus::Dispatch;
use toolfleet_protocol::{CallId, lifecycle::Interruption};

/// Why a worker lets go of a call before its tool is done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Interrupted(Interruption),
    /// The call has ended, or is another worker's.
    Fenced,
    /// The worker is shutting down.
    Leaving,
}

pub struct Hold {
    pub id: CallId,
    /// Whether the log says that this worker is running the call.
    pub claimed: AtomicBool,
    pub awaits_slot: AtomicBool,
    /// The last place of the log, as far as this worker knows.
    pub place: AtomicU32,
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

/// By the hash of each call's id, which is what owners and heartbeats name.
#[derive(Default)]
pub struct Held(Mutex<FxHashMap<u64, Arc<Hold>>>);

impl Held {
    /// Gives the earlier hold as an error, if the call is held already.
    pub fn insert(&self, dispatch: &Dispatch) -> Result<Arc<Hold>, Arc<Hold>> {
        match self.0.lock().entry(dispatch.id.hash()) {
            Entry::Occupied(earlier) => Err(earlier.get().clone()),
            Entry::Vacant(vacant) => {
                let (claimed, awaits_slot, stop, stopped) = Default::default();
                let hold = Hold { id: dispatch.id, claimed, awaits_slot, place: dispatch.place.into(), stop, stopped };
                Ok(vacant.insert(Arc::new(hold)).clone())
            }
        }
    }

    pub fn remove(&self, id: CallId) {
        self.0.lock().remove(&id.hash());
    }

    pub fn running(&self) -> usize {
        self.0.lock().values().filter(|hold| hold.claimed.load(Relaxed)).count()
    }

    pub fn for_each(&self, visit: impl FnMut(&Arc<Hold>)) {
        self.0.lock().values().for_each(visit);
    }

    /// A revocation that comes late must not stop a later delivery of the call.
    pub fn revoke(&self, hash: u64, place: u32) {
        if let Some(hold) = self.0.lock().get(&hash).filter(|hold| hold.place.load(Relaxed) <= place) {
            hold.stop(Stop::Fenced);
        }
    }
}
