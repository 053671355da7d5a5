//! A worker's capacity. Slots go to whoever has waited longest, which makes lanes take turns.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The right to run one call.
pub type Slot = OwnedSemaphorePermit;

pub struct Slots {
    free: Arc<Semaphore>,
    waiters: AtomicUsize,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(count.min(u32::MAX as usize))), waiters: AtomicUsize::new(0) }
    }

    pub async fn take(&self) -> Slot {
        struct Counted<'a>(&'a AtomicUsize);
        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        self.waiters.fetch_add(1, Relaxed);
        let _counted = Counted(&self.waiters);
        self.free.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    pub fn try_take(&self) -> Option<Slot> {
        self.free.clone().try_acquire_owned().ok()
    }

    /// Waits for one slot, and takes up to `wanted` if that leaves as many for others.
    pub async fn take_several(&self, wanted: usize) -> Slot {
        let mut slots = self.take().await;
        let more = (wanted - 1).min(self.free.available_permits() / 2);
        if let Ok(more) = self.free.clone().try_acquire_many_owned(more as u32) {
            slots.merge(more);
        }
        slots
    }

    pub fn are_sought(&self) -> bool {
        self.waiters.load(Relaxed) > 0
    }
}
