//! Follows a call for its `tools/call`, up to its outcome or its next request for input.

use axum::response::Response;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::iter};
use rmcp::model::ProgressToken;
use toolfleet_protocol::{CallError, CallId, ClientFeatures, Code, Envelope, Event, WaitReason};

use super::{
    cancellation::CancelGuard,
    input::{InputRequests, Rounds, ServerRequests},
    progress::ProgressReporter,
    reply::McpReply,
    request::McpRequest,
    session::CancelReason,
};
use crate::{
    http::stream::{StreamFormat, keep_open},
    service::{
        calls::{Batching, CallJson, CallWatch, EventBatch, stream_events},
        refusal::Refusal,
    },
};

/// How a client is asked.
pub struct Asking {
    pub features: ClientFeatures,
    /// Set since revision 2026-07-28.
    pub rounds: Option<Rounds>,
}

pub enum Stop {
    Outcome(Result<CallJson, Refusal>),
    Input(InputRequests),
}

/// Waits until the call has finished, or wants something that the client can give.
pub async fn next_stop(request: &McpRequest, watch: &mut CallWatch, features: ClientFeatures) -> Stop {
    let mut may_want_input = watch.envelope().user_may_approve();
    loop {
        if may_want_input && let Some(requests) = Box::pin(input_requests(request, watch.envelope(), features)).await {
            return Stop::Input(requests);
        }
        if let Some(outcome) = watch.outcome_or_question().await {
            return Stop::Outcome(outcome);
        }
        may_want_input = true;
    }
}

/// One JSON response if the call stops soon, and otherwise a stream.
pub fn wait(
    request: McpRequest,
    mut watch: CallWatch,
    Asking { features, rounds }: Asking,
    mut guard: CancelGuard,
    cancellation: impl Future<Output = CancelReason> + Send + 'static,
) -> impl Future<Output = Response> {
    let responder = request.responder();
    let reply = async move {
        let stop = tokio::select! {
            biased;
            stop = next_stop(&request, &mut watch, features) => stop,
            reason = cancellation => return guard.cancel(reason),
        };
        guard.saw_outcome();
        Some(match stop {
            Stop::Outcome(outcome) => request.reply_with(outcome).await,
            Stop::Input(requests) => {
                watch.set_cancels_on_drop(false);
                McpReply::Whole(rounds?.ask(&request, watch.envelope(), &requests).into())
            }
        })
    };
    responder.respond(Box::pin(reply))
}

/// For a client that is asked within a stream. Most calls ask nothing, and still get one JSON response.
pub async fn wait_then_stream(
    request: McpRequest,
    mut watch: CallWatch,
    asking: Asking,
    mut guard: CancelGuard,
    mut cancellation: BoxFuture<'static, CancelReason>,
) -> Response {
    let soon = tokio::time::timeout(request.api.transport.keep_alive, next_stop(&request, &mut watch, asking.features));
    let stop = tokio::select! {
        biased;
        stop = soon => stop,
        reason = &mut cancellation => return request.responder().respond(Box::pin(std::future::ready(guard.cancel(reason)))).await,
    };
    let Ok(Stop::Outcome(outcome)) = stop else {
        return Box::pin(stream(request, watch, asking, None, guard, cancellation)).await;
    };
    guard.saw_outcome();
    request.reply_with(outcome).await.into_json()
}

pub async fn stream(
    request: McpRequest,
    watch: CallWatch,
    asking: Asking,
    token: Option<ProgressToken>,
    guard: CancelGuard,
    cancellation: BoxFuture<'static, CancelReason>,
) -> Response {
    let (api, call) = (request.api.clone(), watch.envelope().clone());
    let batches = match stream_events(watch, None, Batching::SeparateOutcome).await {
        Ok(batches) => batches.boxed(),
        Err(error) => return request.output(&lost_track(call.id, &error.message).into()),
    };
    let (progress, sent) = (token.map(ProgressReporter::new), ServerRequests::default());
    let start = Some((Reporter { request, call, asking, progress, sent }, batches, guard, cancellation));
    let wire = futures::stream::unfold(start, move |state| async move {
        let (mut reporter, mut batches, mut guard, mut cancellation) = state?;
        let batch = tokio::select! {
            batch = batches.next() => batch,
            reason = &mut cancellation => return guard.cancel(reason),
        };
        let (wire, stop) = match batch {
            Some(batch) => reporter.report(batch).await,
            None => {
                let lost = lost_track(reporter.call.id, "the call's events broke off");
                (Vec::new(), Some(Stop::Outcome(Err(lost.into()))))
            }
        };
        let McpRequest { api, caller, .. } = &reporter.request;
        let wire = iter(Some(api.transport.memory.for_tenant(&caller.tenant).track(wire)).filter(|it| !it.is_empty()));
        let Some(stop) = stop else {
            return Some((wire.left_stream(), Some((reporter, batches, guard, cancellation))));
        };
        guard.saw_outcome();
        let reply = match stop {
            Stop::Outcome(outcome) => reporter.request.reply_with(outcome).boxed(),
            Stop::Input(requests) => {
                let reply = reporter.asking.rounds?.ask(&reporter.request, &reporter.call, &requests);
                std::future::ready(McpReply::Whole(reply.into())).boxed()
            }
        };
        Some((wire.chain(reply.map(McpReply::into_event).flatten_stream()).right_stream(), None))
    });
    keep_open(&api.transport, StreamFormat::Sse, wire.flatten())
}

/// Turns a call's events into messages to its client.
struct Reporter {
    request: McpRequest,
    call: std::sync::Arc<Envelope>,
    asking: Asking,
    progress: Option<ProgressReporter>,
    sent: ServerRequests,
}

impl Reporter {
    async fn report(&mut self, mut batch: EventBatch) -> (Vec<u8>, Option<Stop>) {
        let (mut wire, mut outcome, mut may_want_input) = (Vec::new(), batch.outcome.take().map(Ok), false);
        for event in batch.events().filter_map(|(_, line)| Event::parse(&line.0).ok().flatten()) {
            may_want_input |=
                matches!(&event, Event::Waiting(it) if matches!(it.reason, WaitReason::Approval | WaitReason::Input));
            wire.extend(self.sent.cancel_if_settled(&self.call, &event).unwrap_or_default());
            match event {
                // An outcome that is in no log, as for a call that has expired.
                Event::Finished(call) => outcome = Some(Err(Refusal(call.into()))),
                event => wire.extend(self.progress.as_mut().and_then(|it| it.notification(event)).unwrap_or_default()),
            }
        }
        if outcome.is_none()
            && may_want_input
            && let Some(requests) = Box::pin(input_requests(&self.request, &self.call, self.asking.features)).await
        {
            match self.asking.rounds {
                Some(_) => return (wire, Some(Stop::Input(requests))),
                None => wire.extend(self.sent.send(&self.call, requests)),
            }
        }
        (wire, outcome.map(Stop::Outcome))
    }
}

/// Waits out an outage, since a request that is missed is not announced again.
async fn input_requests(request: &McpRequest, call: &Envelope, features: ClientFeatures) -> Option<InputRequests> {
    while !features.is_empty() && !call.deadline.remaining().is_zero() {
        match request.api.calls.answers.pending(&request.caller, call.id.as_str()).await {
            Err(error) if error.retryable => tokio::time::sleep(std::time::Duration::from_secs(1)).await,
            pending => return InputRequests::of(&pending.ok()?, features),
        }
    }
    None
}

fn lost_track(id: CallId, why: &str) -> CallError {
    CallError::new(Code::OutcomeUnknown, format!("{why}; call {id} may have taken effect, or may yet"))
}
