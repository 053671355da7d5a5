//! What happens to a call when its client cancels the request or disconnects.

use std::{future::pending, sync::Arc, time::Duration};

use axum::http::HeaderMap;
use toolfleet_protocol::{CallId, Class};

use super::{
    api::McpApi,
    request::McpRequest,
    session::{self, CancelReason},
};
use crate::service::{
    access::Caller,
    calls::{CallWatch, ResponseMode, TrackedWrite},
};

/// After its client times out, a model has this long to repeat a keyless write before the call is cancelled.
const TIME_TO_REPEAT: Duration = Duration::from_secs(20);

/// Cancels a call when dropped, if its client has given up on it. How a client says so depends on its MCP revision.
pub struct CancelGuard {
    /// `None` once the call has finished, and for a call that its [`CallWatch`] cancels anyway.
    canceller: Option<(Arc<McpApi>, Caller, CallId)>,
    disconnect_cancels: bool,
    /// For a keyless write, which a client that has timed out is likely to ask for again.
    tracked: Option<Arc<TrackedWrite>>,
}

/// Resolves when the client sends `notifications/cancelled` for this request, from now on.
pub fn cancellation(request: &McpRequest, headers: &HeaderMap) -> impl Future<Output = CancelReason> + Send + use<> {
    let McpRequest { api, caller, id, .. } = request;
    let open = |reason| Some(api.calls.open_requests.open(caller, &session::request_name(headers, id, reason)?));
    let requests = open(CancelReason::Timeout).and_then(|timeout| Some((timeout, open(CancelReason::Other)?)));
    async move {
        let Some((timeout, other)) = requests else { return pending().await };
        tokio::select! {
            () = timeout.cancelled() => CancelReason::Timeout,
            () = other.cancelled() => CancelReason::Other,
        }
    }
}

impl CancelGuard {
    pub fn new(request: &McpRequest, watch: &CallWatch, mode: ResponseMode) -> Self {
        let id = watch.envelope().id;
        let cancels_itself = id.class() == Class::Quick && mode == ResponseMode::Wait;
        let disconnect_cancels = match id.class() {
            Class::Quick => true,
            Class::Durable => request.is_modern,
            // A key says that the client means to come back.
            Class::Keyed => false,
        };
        let canceller = (!cancels_itself).then(|| (request.api.clone(), request.caller.clone(), id));
        Self { canceller, disconnect_cancels, tracked: watch.tracked_write() }
    }

    pub fn saw_outcome(&mut self) {
        self.canceller = None;
    }

    /// Returns `None`, since a cancelled request gets no reply.
    pub fn cancel<T>(mut self, reason: CancelReason) -> Option<T> {
        let is_keyed = self.canceller.as_ref().is_some_and(|(.., id)| id.class() == Class::Keyed);
        self.disconnect_cancels = !(is_keyed && reason == CancelReason::Timeout);
        self.tracked.take_if(|_| reason != CancelReason::Timeout);
        None
    }
}

impl Drop for CancelGuard {
    fn drop(&mut self) {
        let Some((api, caller, id)) = self.canceller.take().filter(|_| self.disconnect_cancels) else { return };
        // If the gateway itself is stopping, neither task runs, and the call continues.
        match &self.tracked {
            // Stopping it now would leave half a write, and its repeat with no result.
            Some(tracked) => tracked.cancel_after(TIME_TO_REPEAT.min(api.abandon_after)),
            None => drop(tokio::spawn(async move { api.calls.canceller.cancel(&caller, id.as_str()).await })),
        }
    }
}
