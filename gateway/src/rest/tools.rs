//! The catalog and the result cache.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use toolfleet_protocol::{Slug, Tenant};

use super::{
    State,
    request::{Path, Query},
};
use crate::service::{Caller, Refusal, ToolInfo};

#[derive(Serialize, utoipa::ToSchema)]
pub struct ToolList<'a> {
    tools: Vec<ToolInfo<'a>>,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct Removed {
    /// How many queued calls ended as `tool_changed`.
    ended_calls: u64,
}

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CacheQuery {
    /// Unset, every tool.
    tool: Option<Slug>,
    /// Unset, every tenant.
    tenant: Option<Tenant>,
}

/// Lists the tools that the caller may call.
#[utoipa::path(get, path = "/v1/tools", operation_id = "list_tools", tag = "tools",
    responses((status = 200, description = "The tools, by slug", body = ToolList)))]
pub async fn list(service: State, caller: Caller) -> Result<Response, Refusal> {
    let tools = service.tools(&caller).await?;
    Ok(Json(ToolList { tools: tools.iter().map(|tool| service.describe(tool)).collect() }).into_response())
}

/// Describes one tool.
#[utoipa::path(get, path = "/v1/tools/{slug}", operation_id = "get_tool", tag = "tools", params(("slug" = String, Path)),
    responses((status = 200, description = "The tool", body = ToolInfo)))]
pub async fn show(service: State, caller: Caller, Path(slug): Path<String>) -> Result<Response, Refusal> {
    Ok(Json(service.describe(&*service.tool(&caller, &slug).await?)).into_response())
}

/// Takes a tool out of the catalog, and ends its queued calls.
#[utoipa::path(delete, path = "/v1/tools/{slug}", operation_id = "remove_tool", tag = "tools", params(("slug" = String, Path)),
    responses((status = 200, description = "The tool is gone", body = Removed)))]
pub async fn remove(service: State, caller: Caller, Path(slug): Path<String>) -> Result<Json<Removed>, Refusal> {
    Ok(Json(Removed { ended_calls: service.remove_tool(&caller, &slug).await? }))
}

/// Forgets cached results.
#[utoipa::path(delete, path = "/v1/cache", operation_id = "purge_cache", tag = "tools", params(CacheQuery),
    responses((status = 204, description = "They are forgotten")))]
pub async fn purge_cache(
    service: State,
    caller: Caller,
    Query(query): Query<CacheQuery>,
) -> Result<StatusCode, Refusal> {
    service.purge_cache(&caller, query.tool.as_ref(), query.tenant.as_ref()).await?;
    Ok(StatusCode::NO_CONTENT)
}
