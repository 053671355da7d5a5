//! Calls that wait for an operator.

use std::sync::Arc;

use axum::response::Response;
use toolfleet_protocol::Call;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    State,
    request::{JsonBody, Path, Query},
};
use crate::{
    Service,
    service::{ApprovalPage, CallJson, CallQuery, Caller, Refusal, Verdict},
};

pub fn routes() -> OpenApiRouter<Arc<Service>> {
    OpenApiRouter::new().routes(routes!(list_approvals)).routes(routes!(approve_call)).routes(routes!(deny_call))
}

/// Lists the calls that wait for approval, with their arguments.
#[utoipa::path(get, path = "/v1/approvals", tag = "approvals", params(CallQuery),
    responses((status = 200, description = "One page of waiting calls", body = ApprovalPage)))]
async fn list_approvals(service: State, caller: Caller, Query(query): Query<CallQuery>) -> Result<Response, Refusal> {
    let page = service.approvals(&caller, query).await?;
    let size = page.calls.iter().map(|call| call.arguments.as_str().len()).sum();
    Ok(super::reply::large_json(service.share(&caller.tenant), size, page).await)
}

/// Lets a waiting call run.
#[utoipa::path(post, path = "/v1/calls/{id}/approve", tag = "approvals", params(("id" = String, Path)),
    request_body = Verdict, responses((status = 200, description = "The call so far", body = Call)))]
async fn approve_call(
    service: State,
    caller: Caller,
    Path(id): Path<String>,
    JsonBody(verdict): JsonBody<Verdict>,
) -> Result<CallJson, Refusal> {
    Ok(service.decide(&caller, &id, true, verdict).await?)
}

/// Ends a waiting call as `denied`.
#[utoipa::path(post, path = "/v1/calls/{id}/deny", tag = "approvals", params(("id" = String, Path)),
    request_body = Verdict, responses((status = 200, description = "The ended call", body = Call)))]
async fn deny_call(
    service: State,
    caller: Caller,
    Path(id): Path<String>,
    JsonBody(verdict): JsonBody<Verdict>,
) -> Result<CallJson, Refusal> {
    Ok(service.decide(&caller, &id, false, verdict).await?)
}
