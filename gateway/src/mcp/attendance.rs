//! What becomes of a call when its client cancels the request, or hangs up.

use std::{future::pending, sync::Arc, time::Duration};

use axum::http::HeaderMap;
use toolfleet_protocol::{CallId, Class};

use super::{
    exchange::Exchange,
    session::{self, Reason},
};
use crate::{
    Service,
    service::{Caller, Hold, Mode, Watch},
};

/// How long a model has to repeat a keyless write after its client's timeout, before that is cancelled.
const TIME_TO_REPEAT: Duration = Duration::from_secs(20);

/// Cancels a call whose client has said, in the way of its revision, that it no longer wants it.
pub struct Attendance {
    /// Absent once the call has ended, and for one that its [`Watch`] cancels anyway.
    canceller: Option<(Arc<Service>, Caller, CallId)>,
    hang_up_cancels: bool,
    /// For a keyless write, which a client that has timed out is likely to ask for again.
    hold: Option<Arc<Hold>>,
}

/// Resolves when the client sends `notifications/cancelled` for this request, from now on.
pub fn withdrawal(exchange: &Exchange, headers: &HeaderMap) -> impl Future<Output = Reason> + Send + use<> {
    let open = |reason| {
        Some(exchange.service.open_request(&exchange.caller, &session::request_name(headers, &exchange.id, reason)?))
    };
    let requests = open(Reason::Timeout).zip(open(Reason::Other));
    async move {
        let Some((timeout, other)) = requests else { return pending().await };
        tokio::select! {
            () = timeout.withdrawn() => Reason::Timeout,
            () = other.withdrawn() => Reason::Other,
        }
    }
}

impl Attendance {
    pub fn new(exchange: &Exchange, watch: &Watch, mode: Mode) -> Self {
        let id = watch.envelope().id;
        let cancels_itself = id.class() == Class::Quick && mode == Mode::Wait;
        let hang_up_cancels = match id.class() {
            Class::Quick => true,
            Class::Durable => exchange.is_modern,
            // A key says that the client means to come back.
            Class::Keyed => false,
        };
        let canceller = (!cancels_itself).then(|| (exchange.service.clone(), exchange.caller.clone(), id));
        Self { canceller, hang_up_cancels, hold: watch.hold() }
    }

    pub fn saw_the_end(&mut self) {
        self.canceller = None;
    }

    /// A withdrawn request gets no reply.
    pub fn withdraw<Reply>(mut self, reason: Reason) -> Option<Reply> {
        let is_keyed = self.canceller.as_ref().is_some_and(|(.., id)| id.class() == Class::Keyed);
        self.hang_up_cancels = !(is_keyed && reason == Reason::Timeout);
        self.hold.take_if(|_| reason != Reason::Timeout);
        None
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let Some((service, caller, id)) = self.canceller.take().filter(|_| self.hang_up_cancels) else { return };
        // If it is the gateway that is stopping, neither happens, and the call goes on.
        match &self.hold {
            // Stopping it now would leave half a write, and its repeat with no result.
            Some(hold) => hold.cancel_after(TIME_TO_REPEAT.min(service.settings().abandon_after)),
            None => drop(tokio::spawn(async move { service.cancel(&caller, id.as_str()).await })),
        }
    }
}
