//! Calls that were made before.

use axum::{Json, extract::Request, http::HeaderMap, response::Response};
use serde::Serialize;
use toolfleet_protocol::{Call, CallError, Code, Event};

use super::{
    State,
    reply::{self, detached},
    request::{self, Path, Prefer, Query},
    stream::{self, Format},
};
use crate::service::{CallDetails, CallJson, CallPage, CallQuery, Caller, Loading, Refusal, Submission};

#[derive(Serialize, utoipa::ToSchema)]
pub struct Cancelled {
    cancelled: u64,
}

/// Lists calls, newest first.
#[utoipa::path(get, path = "/v1/calls", operation_id = "list_calls", tag = "calls", params(CallQuery),
    responses((status = 200, description = "One page, from a bounded scan", body = CallPage)))]
pub async fn list(service: State, caller: Caller, Query(query): Query<CallQuery>) -> Result<Json<CallPage>, Refusal> {
    Ok(Json(service.calls(&caller, &query).await?))
}

/// Cancels every unfinished call that matches the filters.
#[utoipa::path(post, path = "/v1/calls/cancel", operation_id = "cancel_calls", tag = "calls", request_body = CallQuery,
    responses((status = 200, description = "How many were cancelled", body = Cancelled)))]
pub async fn cancel_all(service: State, caller: Caller, request: Request) -> Result<Json<Cancelled>, Refusal> {
    let body = request::small_body(request).await?;
    // A request for one call with an empty id ends up here, if anything on its way tidies the path.
    if body.trim_ascii().is_empty() {
        let message = "the body is empty: give filters, or `{}` for all calls";
        return Err(CallError::new(Code::InvalidRequest, message).into());
    }
    let query: CallQuery = request::parse(&body, Code::InvalidRequest)?;
    if query.limit.is_some() || query.cursor.is_some() {
        return Err(CallError::new(Code::InvalidRequest, "`limit` and `cursor` only apply to listing").into());
    }
    Ok(Json(Cancelled { cancelled: service.cancel_all(&caller, &query).await? }))
}

/// Reads a call.
#[utoipa::path(get, path = "/v1/calls/{id}", operation_id = "get_call", tag = "calls",
    params(("id" = String, Path), ("Prefer" = Option<String>, Header, description = "`wait=SECONDS` waits for the ending")),
    responses((status = 200, description = "The call", body = Call)))]
pub async fn show(
    service: State,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<CallJson, Refusal> {
    match Prefer::of(&headers).wait {
        Some(wait) => service.watch(&caller, &id).await?.within(wait).await,
        None => Ok(service.call(&caller, &id).await?),
    }
}

/// Reads a call with its arguments, its caller and its times.
#[utoipa::path(get, path = "/v1/calls/{id}/details", operation_id = "get_call_details", tag = "calls", params(("id" = String, Path)),
    responses((status = 200, description = "The call", body = CallDetails)))]
pub async fn details(service: State, caller: Caller, Path(id): Path<String>) -> Result<Response, Refusal> {
    let details = service.details(&caller, &id).await?;
    let size = details.summary.call.data.iter().chain([&details.arguments]).map(|json| json.as_str().len()).sum();
    Ok(reply::large_json(service.share(&details.summary.tenant), size, details).await)
}

/// Streams a call's events, from the start or from a cursor.
#[utoipa::path(get, path = "/v1/calls/{id}/events", operation_id = "get_call_events", tag = "calls",
    params(("id" = String, Path), ("Last-Event-ID" = Option<String>, Header, description = "The `id` of the last event seen")),
    responses((status = 200, description = "The events", content((Event = "text/event-stream"), (Event = "application/x-ndjson")))))]
pub async fn events(
    service: State,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let cursor =
        request::text(&headers, "last-event-id")?.filter(|cursor| !cursor.is_empty()).map(str::parse).transpose()?;
    let watch = service.watch(&caller, &id).await.map_err(|error| match error.code {
        // Whoever has a cursor has seen the call.
        Code::NotFound if cursor.is_some() => CallError::new(Code::Expired, "the call is no longer stored"),
        _ => error,
    })?;
    let (share, format) = (service.share(&watch.envelope().tenant), Format::accepted(&headers).unwrap_or(Format::Sse));
    Ok(stream::respond(&service, share, format, watch.events(cursor, Loading::InParts).await?))
}

/// Cancels a call, and stops its tool.
#[utoipa::path(post, path = "/v1/calls/{id}/cancel", operation_id = "cancel_call", tag = "calls", params(("id" = String, Path)),
    responses((status = 200, description = "The call, with whichever ending came first", body = Call)))]
pub async fn cancel(service: State, caller: Caller, Path(id): Path<String>) -> Result<CallJson, Refusal> {
    Ok(service.cancel(&caller, &id).await?)
}

/// Makes a new call with the tool, arguments, agent and user of a finished one.
#[utoipa::path(post, path = "/v1/calls/{id}/rerun", operation_id = "rerun_call", tag = "calls",
    params(("id" = String, Path), ("Idempotency-Key" = Option<String>, Header, description = "The same key gives the same new call")),
    responses(
        (status = 200, description = "The new call, which has already ended", body = Call),
        (status = 202, description = "The new call", body = Call, headers(("Location" = String))),
    ))]
pub async fn rerun(
    service: State,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let Submission { idempotency_key, retry_key, .. } = request::submission(&headers)?;
    let watch = service.rerun(&caller, &id, idempotency_key.or(retry_key).as_deref()).await?;
    Ok(detached(watch.envelope().id, watch.at_once().await?))
}
