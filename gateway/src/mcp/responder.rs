//! Sends the reply to a request that may take long.

use std::sync::Arc;

use axum::{
    http::{HeaderValue, header},
    response::Response,
};
use futures::{
    FutureExt, StreamExt,
    future::{self, BoxFuture},
    stream,
};
use rmcp::{
    ErrorData,
    model::{JsonRpcError, RequestId},
};

use super::reply::McpReply;
use crate::http::{
    stream::{StreamFormat, keep_open},
    transport::HttpTransport,
};

pub struct Responder {
    pub transport: Arc<HttpTransport>,
    /// The request's id, if its client reads only JSON.
    pub json_only: Option<RequestId>,
}

impl Responder {
    /// Plain JSON if the reply comes soon, and else a stream. A cancelled request has no reply.
    pub async fn respond(self, mut reply: BoxFuture<'static, Option<McpReply>>) -> Response {
        // After this a proxy may close the silent connection. Only a stream can send keep-alives.
        let reply = match tokio::time::timeout(self.transport.keep_alive, &mut reply).await {
            Ok(Some(reply)) => return reply.into_json(),
            Ok(None) => future::ready(None).boxed(),
            Err(_) => reply,
        };
        let Some(id) = self.json_only else {
            let events = reply.map(|reply| stream::iter(reply).flat_map(McpReply::into_event));
            return keep_open(&self.transport, StreamFormat::Sse, events.flatten_stream());
        };
        // JSON may start with the spaces that keep the connection open, but cannot be empty.
        let cancelled = JsonRpcError::new(Some(id), ErrorData::internal_error("the request was cancelled", None));
        let cancelled = McpReply::Whole(serde_json::to_vec(&cancelled).expect("an error is JSON").into());
        let line = reply.map(|reply| reply.unwrap_or(cancelled).between(" ", "\n")).flatten_stream();
        let mut response = keep_open(&self.transport, StreamFormat::Ndjson, line);
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}
