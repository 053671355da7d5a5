//! Keeps one process or session going while there are calls for it.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::time::sleep;
use toolfleet_protocol::Failure;

use super::Child;

/// A resident is dropped after a whole period without a call.
const IDLE: Duration = Duration::from_secs(300);
/// How long one that was started only to list its tools waits for a first call.
const FIRST_CALL: Duration = Duration::from_secs(10);

/// Stops when it is dropped.
pub trait Resident: Send + Sync + 'static {
    /// False once new calls need another.
    fn takes_calls(&self) -> bool;

    /// Its process, if it has one.
    fn child(&self) -> Option<&Child> {
        None
    }
}

/// Clones keep the same resident, and are equal.
pub struct Keeper<R>(Arc<Mutex<Slot<R>>>);

impl<R> Clone for Keeper<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R> PartialEq for Keeper<R> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

type Starting<R> = Shared<BoxFuture<'static, Result<Arc<R>, Failure>>>;

struct Slot<R> {
    resident: Option<Arc<R>>,
    starting: Option<Starting<R>>,
    was_used: bool,
}

impl<R: Resident> Keeper<R> {
    pub fn new(resident: Option<R>) -> Self {
        let slot = Arc::new(Mutex::new(Slot { resident: resident.map(Arc::new), starting: None, was_used: false }));
        tokio::spawn(drop_when_idle(Arc::downgrade(&slot)));
        Self(slot)
    }

    /// The resident, from `start` if there is none. Callers share a start, and it goes on if they give up.
    pub async fn get<F>(&self, start: impl FnOnce() -> F) -> Result<Arc<R>, Failure>
    where
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        let starting = {
            let mut slot = self.0.lock();
            slot.was_used = true;
            if let Some(resident) = slot.resident.as_ref().filter(|resident| resident.takes_calls()) {
                return Ok(resident.clone());
            }
            slot.resident = None;
            slot.starting.get_or_insert_with(|| self.start(start())).clone()
        };
        starting.await
    }

    pub fn is_empty(&self) -> bool {
        let slot = self.0.lock();
        slot.resident.is_none() && slot.starting.is_none()
    }

    fn start(&self, start: impl Future<Output = Result<R, Failure>> + Send + 'static) -> Starting<R> {
        let slot = Arc::downgrade(&self.0);
        let starting = async move {
            let started = start.await.map(Arc::new);
            if let Some(slot) = slot.upgrade() {
                *slot.lock() = Slot { resident: started.clone().ok(), starting: None, was_used: true };
            }
            started
        };
        let starting = starting.boxed().shared();
        tokio::spawn(starting.clone());
        starting
    }
}

impl<R> Slot<R> {
    fn end_period(&mut self) {
        let is_busy = self.resident.as_ref().is_some_and(|resident| Arc::strong_count(resident) > 1);
        if !std::mem::replace(&mut self.was_used, is_busy) && !is_busy {
            self.resident = None;
        }
    }
}

async fn drop_when_idle<R>(slot: Weak<Mutex<Slot<R>>>) {
    sleep(FIRST_CALL).await;
    while slot.upgrade().map(|slot| slot.lock().end_period()).is_some() {
        sleep(IDLE).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Resident for u8 {
        fn takes_calls(&self) -> bool {
            *self > 0
        }
    }

    async fn get(keeper: &Keeper<u8>, next: u8) -> Arc<u8> {
        keeper.get(|| tokio::task::yield_now().map(move |()| Ok(next))).await.unwrap()
    }

    #[tokio::test]
    async fn callers_share_a_start_that_outlives_them() {
        let keeper = Keeper::new(Some(0));
        assert!(get(&keeper, 1).now_or_never().is_none());
        assert_eq!(tokio::join!(get(&keeper, 2), get(&keeper, 3)), (1.into(), 1.into()));
    }

    #[tokio::test]
    async fn a_resident_is_dropped_after_a_whole_period_without_a_call() {
        let keeper = Keeper::new(Some(1));
        let survives_period = || {
            keeper.0.lock().end_period();
            !keeper.is_empty()
        };
        assert!(!survives_period());
        let long_call = get(&keeper, 2).await;
        assert!(survives_period() && survives_period());
        drop(long_call);
        assert!(survives_period() && !survives_period());
    }
}
