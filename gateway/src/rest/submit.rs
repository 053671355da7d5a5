//! Calling a tool.

use std::time::Duration;

use axum::{
    extract::Request,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use toolfleet_protocol::{Call, CallError, Code, Event, Json};

use super::{
    State,
    reply::{self, detached},
    request::{self, Path, Prefer},
    stream::{self, Format},
};
use crate::service::{Caller, EventBatch, Mode, Refusal, Submission};

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRequest {
    /// Checked against the tool's `input_schema`.
    arguments: Option<Json>,
    /// The user whom the agent acts for.
    user_id: Option<String>,
    session_id: Option<String>,
    /// How long the call may take, waits included, such as `90s`.
    #[serde(default, with = "toolfleet_protocol::duration")]
    #[schema(value_type = Option<String>, example = "90s")]
    deadline: Option<Duration>,
}

/// Calls a tool.
///
/// Waits for the ending unless `Accept` asks for a stream of events, or `Prefer` for `respond-async`.
#[utoipa::path(
    post, path = "/v1/tools/{slug}/calls", operation_id = "call_tool", tag = "calls", request_body = CallRequest,
    params(
        ("slug" = String, Path),
        ("Prefer" = Option<String>, Header, description = "`respond-async`, optionally with `, wait=SECONDS`"),
        ("Idempotency-Key" = Option<String>, Header, description = "The same key gives the same call for 24 hours"),
        ("Toolfleet-Retry-Key" = Option<String>, Header, description = "An idempotency key that a quick call does without"),
        ("Cache-Control" = Option<String>, Header, description = "`no-cache` runs the tool even if a result is cached"),
    ),
    responses(
        (status = 200, description = "The finished call, or its events", content(
            (Call = "application/json"), (Event = "text/event-stream"), (Event = "application/x-ndjson"),
        )),
        (status = 202, description = "The call so far", body = Call, headers(("Location" = String))),
    )
)]
pub async fn submit(service: State, caller: Caller, Path(slug): Path<String>, request: Request) -> Response {
    reply::last_if_draining(&service, call(&service, &caller, &slug, request).await.into_response())
}

async fn call(service: &State, caller: &Caller, slug: &str, request: Request) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    let (prefer, format) = (Prefer::of(&parts.headers), Format::accepted(&parts.headers));
    let format = format.filter(|_| !prefer.respond_async);
    let mode = if prefer.respond_async { Mode::Detach } else { format.map_or(Mode::Wait, |_| Mode::Stream) };
    let submission = read(&parts.headers, body, mode).await?;
    drop(parts);
    let mut watch = match (service.submit(caller, slug, submission).await, format) {
        (Err(Refusal(call)), Some(format)) if call.id.is_some() => {
            return Ok(stream::respond(service, format, futures::stream::iter([EventBatch::unstored_ending(*call)])));
        }
        (watch, _) => watch?,
    };
    let id = watch.envelope().id;
    Ok(match (format, mode, prefer.wait) {
        (Some(format), ..) => stream::respond(service, format, Box::pin(watch.events(None)).await?),
        (_, Mode::Detach, Some(wait)) => detached(id, Box::pin(watch.within(wait)).await?),
        (_, Mode::Detach, None) => detached(id, Box::pin(watch.at_once()).await?),
        _ => watch.ending().await?.into_response(),
    })
}

async fn read(headers: &HeaderMap, body: axum::body::Body, mode: Mode) -> Result<Submission, CallError> {
    let body = request::body_with_arguments(headers, body).await?;
    let CallRequest { arguments, user_id, session_id, deadline } = request::parse(&body, Code::InvalidArguments)?;
    Ok(Submission { arguments, mode, user_id, session_id, deadline, ..request::submission(headers)? }
        .joining_unless_keyed())
}
