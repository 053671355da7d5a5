//! The state of the fleet, and of this gateway.

use axum::Json;

use super::State;
use crate::service::{Caller, FleetStatus, Refusal};

/// Shows the workers, each tool's backlog, the paused upstreams and the storage in use.
#[utoipa::path(get, path = "/v1/status", operation_id = "get_status", tag = "fleet",
    responses((status = 200, description = "The fleet", body = FleetStatus)))]
pub async fn status(service: State, caller: Caller) -> Result<Json<FleetStatus>, Refusal> {
    Ok(Json(service.status(&caller).await?))
}

/// Tells that the process is alive.
#[utoipa::path(get, path = "/healthz", tag = "fleet", security(()),
    responses((status = 200, description = "Alive", body = String)))]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Tells whether this gateway can take calls.
#[utoipa::path(get, path = "/readyz", tag = "fleet", security(()),
    responses((status = 200, description = "Ready", body = String)))]
pub async fn readyz(service: State) -> Result<&'static str, Refusal> {
    Ok(service.readiness().map(|()| "ok\n")?)
}
