//! The catalog and the result cache.

use std::num::NonZeroUsize;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolfleet_protocol::{CallError, Code, Slug, Tenant};

use super::{
    State,
    request::{Path, Query},
};
use crate::{
    providers::Provider,
    service::{Caller, OfferedTool, Refusal, ToolInfo},
};

/// How many matches a search gives, unless `limit` is set.
const MATCHES: usize = 20;

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ToolQuery {
    /// Gives the tools as this provider takes them.
    #[param(inline)]
    format: Option<Provider>,
    /// With a `format`: turns on the provider's strict mode for each tool whose schema allows it.
    #[serde(default)]
    strict: bool,
    /// Words to search for. Gives the best matches first.
    q: Option<String>,
    /// The most tools to give. Unset, all of them, or 20 matches.
    #[param(value_type = Option<usize>, minimum = 1)]
    limit: Option<NonZeroUsize>,
    /// The `next` of the page before.
    cursor: Option<Slug>,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct ToolList<'a> {
    tools: Tools<'a>,
    /// The `cursor` of the next page, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<&'a str>,
}

#[derive(Serialize, utoipa::ToSchema)]
#[serde(untagged)]
pub enum Tools<'a> {
    Described(Vec<ToolInfo<'a>>),
    #[schema(value_type = Vec<Object>)]
    ForProvider(Vec<Value>),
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

/// Lists or searches the tools that the caller may call.
#[utoipa::path(get, path = "/v1/tools", operation_id = "list_tools", tag = "tools", params(ToolQuery),
    responses((status = 200, description = "The tools, by slug or by rank", body = ToolList)))]
pub async fn list(service: State, caller: Caller, Query(query): Query<ToolQuery>) -> Result<Response, Refusal> {
    let invalid = |why: &str| Err(CallError::new(Code::InvalidRequest, why).into());
    let (words, limit) = (query.q.as_deref().filter(|words| !words.trim().is_empty()), query.limit.map(usize::from));
    if query.strict && query.format.is_none() {
        return invalid("`strict` needs a `format`");
    }
    let all = match (words, query.format) {
        (Some(_), _) if query.cursor.is_some() => return invalid("a search has no pages: raise its `limit` instead"),
        (Some(words), _) => service.offered_matches(&caller, words, limit.unwrap_or(MATCHES)).await?,
        (None, Some(_)) => service.offered_tools(&caller).await?,
        (None, None) => service.tools(&caller).await?.into_iter().map(OfferedTool::Listed).collect(),
    };
    let (page, next) =
        OfferedTool::page(&all, query.cursor.as_deref(), limit.filter(|_| words.is_none()).unwrap_or(usize::MAX));
    let tools = match query.format {
        Some(provider) => Tools::ForProvider(provider.tools(page, query.strict)),
        None => {
            Tools::Described(page.iter().filter_map(OfferedTool::listed).map(|tool| service.describe(tool)).collect())
        }
    };
    Ok(Json(ToolList { tools, next }).into_response())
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
