//! The MCP front: Streamable HTTP in every revision, with nothing kept between requests.
//!
//! rmcp speaks the protocol. Only a tool's arguments and results go past it, as text, since it would round their
//! numbers and build them twice over: it checks such a request, and then hands it back to be answered here. A
//! `tools/call` that is plainly in order skips the check.

mod attendance;
mod call;
mod exchange;
mod handler;
mod large;
mod message;
mod progress;
mod rebinding;
mod reply;
mod session;
mod tasks;

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{FromRequestParts, Request},
    http::{HeaderMap, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::any,
};
use bytes::Bytes;
use futures::StreamExt;
use rmcp::{
    ErrorData,
    transport::{
        StreamableHttpServerConfig, StreamableHttpService, streamable_http_server::session::never::NeverSessionManager,
    },
};
use toolfleet_protocol::{CallError, well_formed};

use self::{exchange::Exchange, handler::Handler, large::LargeArguments, message::Message, rebinding::TrustedHosts};
use crate::{
    Service,
    rest::{reply::last_if_draining, request, stream},
    service::{Caller, Refusal, SMALL_BYTES},
};

/// `is_local` says that only this machine can reach the listener.
pub fn router(service: Arc<Service>, is_local: bool) -> Router {
    let hosts = Arc::new(TrustedHosts::new(service.settings(), is_local));
    Router::new().route("/mcp", any(move |request| serve(service.clone(), hosts.clone(), request)))
}

async fn serve(service: Arc<Service>, hosts: Arc<TrustedHosts>, request: Request) -> Result<Response, Refusal> {
    let (mut parts, body) = request.into_parts();
    hosts.check(&parts.headers)?;
    let caller = Caller::from_request_parts(&mut parts, &service).await?;
    match parts.method {
        Method::POST => {}
        Method::GET if parts.headers.contains_key(session::HEADER) => {
            return Ok(Box::pin(announce(&service, &caller)).await);
        }
        _ => return Ok((StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")]).into_response()),
    }
    let share = service.share(&caller.tenant);
    let (mut body, mut large) = (request::body_with_arguments(&share, &parts.headers, body).await?, None);
    if body.len() > SMALL_BYTES {
        let (service, caller) = (service.clone(), caller.clone());
        (body, large) = Box::pin(share.process(body.len(), move || large::split(&service, &caller, body))).await?;
    }
    let response = match Message::parse(&body) {
        Some(message) => dispatch(&service, caller, &parts, message, &body, large).await,
        None => Box::pin(ask_rmcp(&service, &caller, &parts, &body)).await.unwrap_or_else(unreadable),
    };
    Ok(last_if_draining(&service, response))
}

async fn dispatch(
    service: &Arc<Service>,
    caller: Caller,
    parts: &Parts,
    message: Message<'_>,
    body: &Bytes,
    large: Option<LargeArguments>,
) -> Response {
    let params = message.params();
    let mirrors_arguments = |tool: &str| {
        service.known_tool(&caller, tool).is_some_and(|it| handler::mirrors_arguments(&it.definition.input_schema))
    };
    let is_plain = params.as_ref().is_ok_and(|params| message.is_plain_call(params, &parts.headers, mirrors_arguments));
    if !is_plain && let Some(mut response) = Box::pin(ask_rmcp(service, &caller, parts, body)).await {
        match (&*message.method, params) {
            ("initialize", params) => {
                let client_info = params.unwrap_or_default().client_info;
                response.headers_mut().insert(session::HEADER, session::new_id(&client_info, &parts.headers));
            }
            ("notifications/cancelled", Ok(params)) => {
                let reason = session::Reason::of(&params.reason);
                if let Some(name) = params.request_id.and_then(|id| session::request_name(&parts.headers, &id, reason))
                {
                    service.withdraw(&caller, &name).await;
                }
            }
            _ => {}
        }
        return response;
    }
    let Some(id) = message.id else { return unreadable() };
    let exchange =
        Exchange { service: service.clone(), caller, id, is_modern: message::is_modern(&parts.headers), note: None };
    match params {
        Err(error) => exchange.error(ErrorData::invalid_params(error.to_string(), None)),
        Ok(params) if message.method == "tools/call" => call::answer(exchange, params, large, &parts.headers).await,
        Ok(params) => Box::pin(tasks::show(exchange, &params.task_id)).await,
    }
}

/// Gives rmcp's response, or `None` if it hands the request back.
async fn ask_rmcp(service: &Arc<Service>, caller: &Caller, parts: &Parts, body: &Bytes) -> Option<Response> {
    let handler = Handler::new(service.clone(), caller.clone());
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_sse_keep_alive(Some(service.settings().keep_alive))
        .with_max_request_body_bytes(body.len())
        // `rebinding` has looked at `Host` and `Origin`.
        .disable_allowed_hosts();
    let factory = handler.clone();
    let rmcp =
        StreamableHttpService::new(move || Ok(factory.clone()), Arc::new(NeverSessionManager::default()), config);
    let body = Body::from(well_formed(body).into_owned());
    let response = rmcp.handle(Request::from_parts(parts.clone(), body)).await;
    (!handler.has_handed_back()).then(|| response.into_response())
}

/// The stream on which clients of the revisions before 2026-07-28 hear of changes.
async fn announce(service: &Arc<Service>, caller: &Caller) -> Response {
    let notice = || exchange::event(br#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#);
    stream::keep_open(service, stream::Format::Sse, service.offer_changes(caller).await.map(move |()| notice()))
}

/// For what rmcp takes and we do not, such as a field that is there twice.
fn unreadable() -> Response {
    let error = rmcp::model::JsonRpcError::new(None, ErrorData::invalid_request("the message is ambiguous", None));
    (StatusCode::BAD_REQUEST, axum::Json(error)).into_response()
}

/// An error that is the protocol's, and not a tool's.
fn protocol_error(error: CallError) -> ErrorData {
    use toolfleet_protocol::Code::{Forbidden, NotFound, UnknownTool};
    let (data, message) =
        (Some(serde_json::json!({ "code": error.code, "retryable": error.retryable })), error.message);
    match error.code {
        Forbidden | NotFound | UnknownTool => ErrorData::invalid_params(message, data),
        _ => ErrorData::internal_error(message, data),
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    request::text(headers, name).ok().flatten()
}
