//! Calling a tool.

use std::time::Duration;

use axum::{
    extract::Request,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use serde::Deserialize;
use toolfleet_protocol::{Call, CallError, Code, Event, Json};

use super::{
    State,
    reply::{self, detached},
    request::{self, Path, Prefer},
    stream::{self, Format},
};
use crate::service::{Caller, EventBatch, Loading, Mode, Refusal, Share, Submission};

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
    let share = service.share(&caller.tenant);
    let body = request::body_with_arguments(&share, &parts.headers, body).await?;
    let submission = read(&share, &parts.headers, body.clone(), mode).await?;
    drop(parts);
    let submitted = service.submit(caller, slug, submission).await;
    drop(body);
    let mut watch = match (submitted, format) {
        (Err(Refusal(call)), Some(format)) if call.id.is_some() => {
            return Ok(stream::respond(
                service,
                share,
                format,
                futures::stream::iter([EventBatch::unstored_ending(*call)]),
            ));
        }
        (watch, _) => watch?,
    };
    let id = watch.envelope().id;
    Ok(match (format, mode, prefer.wait) {
        (Some(format), ..) => {
            stream::respond(service, share, format, Box::pin(watch.events(None, Loading::InParts)).await?)
        }
        (_, Mode::Detach, Some(wait)) => detached(id, Box::pin(watch.within(wait)).await?),
        (_, Mode::Detach, None) => detached(id, Box::pin(watch.at_once()).await?),
        _ => watch.ending().await?.into_response(),
    })
}

async fn read(share: &Share, headers: &HeaderMap, body: Bytes, mode: Mode) -> Result<Submission, CallError> {
    let CallRequest { arguments, user_id, session_id, deadline } =
        share.process(body.len(), move || request::parse(&body, Code::InvalidArguments)).await?;
    Ok(Submission { arguments, mode, user_id, session_id, deadline, ..request::submission(headers)? }
        .joining_unless_keyed())
}
