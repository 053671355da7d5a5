//! The budget for large bodies on their way through the gateway. Small ones never wait for it.
//!
//! To rule out deadlock, its parts are always taken in the order of [`InFlight`]'s fields.

use std::{panic::resume_unwind, sync::Arc, time::Duration};

use bytes::Bytes;
use toolfleet_protocol::{CallError, Code, Tenant, bounds};

use super::{
    Service,
    fair_semaphore::{FairSemaphore, Permit},
};

/// The largest body that is outside the budget.
pub const SMALL_BYTES: usize = 64 * 1024;
/// How long a request waits for memory before it is refused.
const REQUEST_WAIT: Duration = Duration::from_secs(120);
const PARTS_READ_AT_ONCE: usize = 8;
/// How much JSON is worked on at once. Checking it takes 16 times its size if it is all small objects.
const PROCESSED_BYTES: usize = bounds::ARGUMENT_BYTES * 3 / 2;

pub struct InFlight {
    /// Apart from responses, so that readers who stall keep no call from being made.
    requests: FairSemaphore,
    responses: FairSemaphore,
    part_reads: FairSemaphore,
    processing: FairSemaphore,
}

/// One tenant's access to the budget.
#[derive(Clone)]
pub struct Share {
    in_flight: Arc<InFlight>,
    tenant: Tenant,
}

impl InFlight {
    pub fn new(bytes: usize) -> Self {
        Self {
            requests: FairSemaphore::new(bytes / 8 * 3),
            responses: FairSemaphore::new(bytes / 8 * 5),
            part_reads: FairSemaphore::new(PARTS_READ_AT_ONCE),
            processing: FairSemaphore::new(PROCESSED_BYTES),
        }
    }
}

impl Service {
    pub fn share(&self, tenant: &Tenant) -> Share {
        Share { in_flight: self.in_flight.clone(), tenant: tenant.clone() }
    }
}

impl Share {
    pub(crate) async fn reserve_request(&self, bytes: usize) -> Result<Permit, CallError> {
        let reserved = tokio::time::timeout(REQUEST_WAIT, self.in_flight.requests.acquire(&self.tenant, bytes)).await;
        let full = "the tenant's share of the gateway's memory for large requests (`--max-in-flight`) is in use";
        reserved.map_err(|_| CallError::new(Code::Overloaded, full))
    }

    pub(super) fn try_reserve_request(&self, bytes: usize) -> Option<Permit> {
        self.in_flight.requests.try_acquire(&self.tenant, bytes)
    }

    pub(super) async fn reserve_response(&self, bytes: usize) -> Permit {
        self.in_flight.responses.acquire(&self.tenant, bytes).await
    }

    pub(super) async fn reserve_part_read(&self) -> Permit {
        self.in_flight.part_reads.acquire(&self.tenant, 1).await
    }

    /// Counts a response that has been made, until it has been sent.
    pub fn count(&self, response: Vec<u8>) -> Bytes {
        if response.len() <= SMALL_BYTES {
            return response.into();
        }
        self.in_flight.responses.empty_permit(&self.tenant).attach_exactly(response)
    }

    /// Does `work` on so many bytes: if they are many, in its turn and off the threads that serve requests.
    pub async fn process<T: Send + 'static>(&self, bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
        if bytes <= SMALL_BYTES {
            return work();
        }
        let turn = Box::pin(self.in_flight.processing.acquire(&self.tenant, bytes.min(bounds::ARGUMENT_BYTES))).await;
        // The work goes on if its caller leaves, and so keeps the turn.
        match tokio::task::spawn_blocking(move || (work(), turn).0).await {
            Ok(done) => done,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    }
}
