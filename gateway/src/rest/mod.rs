//! The REST front, and its OpenAPI description.

mod agents;
mod approvals;
mod calls;
mod connections;
mod description;
mod files;
mod fleet;
mod operators;
mod preconditions;
pub mod reply;
pub mod request;
mod scaling;
pub mod stream;
mod submit;
mod tenants;
mod tools;
mod turns;

use std::sync::Arc;

use axum::{Json, Router, http::StatusCode, response::IntoResponse, routing::get};
use toolfleet_protocol::{CallError, Code, Event};
use utoipa::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};

pub use self::description::openapi;
use crate::{Service, service::Refusal};

type State = axum::extract::State<Arc<Service>>;

#[derive(OpenApi)]
#[openapi(
    info(title = "toolfleet", description = "Runs AI agents' tool calls at scale."),
    security(("key" = [])),
    components(schemas(Event))
)]
struct Description;

fn routes() -> OpenApiRouter<Arc<Service>> {
    OpenApiRouter::with_openapi(Description::openapi())
        .routes(routes!(submit::submit))
        .routes(routes!(turns::run))
        .routes(routes!(tools::list))
        .routes(routes!(tools::show, tools::remove))
        .routes(routes!(tools::purge_cache))
        .routes(routes!(calls::list))
        .routes(routes!(calls::cancel_all))
        .routes(routes!(calls::show))
        .routes(routes!(calls::details))
        .routes(routes!(calls::events))
        .routes(routes!(calls::cancel))
        .routes(routes!(calls::rerun))
        .merge(agents::routes())
        .merge(operators::routes())
        .merge(tenants::routes())
        .merge(connections::routes())
        .merge(approvals::routes())
        .merge(files::routes())
        .routes(routes!(scaling::pause))
        .routes(routes!(scaling::resume))
        .routes(routes!(scaling::lift))
        .routes(routes!(scaling::demand))
        .routes(routes!(scaling::metrics))
        .routes(routes!(fleet::status))
        .routes(routes!(fleet::healthz))
        .routes(routes!(fleet::readyz))
}

pub fn router(service: Arc<Service>) -> Router {
    let refuse = |code, message: &'static str| Refusal::from(CallError::new(code, message));
    let describe = async |_: crate::service::Caller| Json(openapi());
    Router::from(routes())
        .route("/openapi.json", get(describe))
        .fallback(async move || refuse(Code::NotFound, "there is no such endpoint; `/openapi.json` lists them"))
        .method_not_allowed_fallback(async move || {
            (StatusCode::METHOD_NOT_ALLOWED, refuse(Code::InvalidRequest, "this endpoint takes another method"))
                .into_response()
        })
        .with_state(service)
}
