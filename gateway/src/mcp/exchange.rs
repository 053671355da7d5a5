//! One request that is answered here, and the forms that its answer takes.

use std::sync::Arc;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use rmcp::{
    ErrorData,
    model::{ContentBlock, ErrorCode, JsonRpcError, RequestId},
};
use serde::Serialize;
use toolfleet_protocol::{CallId, Code, Json};

use super::reply::Reply;
use crate::{
    Service,
    rest::reply::json,
    service::{CallJson, Caller, Output, Refusal},
};

pub struct Exchange {
    pub service: Arc<Service>,
    pub caller: Caller,
    pub id: RequestId,
    /// Of revision 2026-07-28 or later.
    pub is_modern: bool,
    /// For the model, after the call's result.
    pub note: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    result_type: Option<&'static str>,
    content: &'a [ContentBlock],
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<&'a Json>,
    is_error: bool,
    #[serde(rename = "_meta")]
    meta: ResultMeta,
}

#[derive(Serialize)]
struct ResultMeta {
    #[serde(rename = "toolfleet/call_id", skip_serializing_if = "Option::is_none")]
    call_id: Option<CallId>,
    #[serde(rename = "toolfleet/error", skip_serializing_if = "Option::is_none")]
    error: Option<ErrorMeta>,
}

#[derive(Serialize)]
struct ErrorMeta {
    code: Code,
    retryable: bool,
}

impl Exchange {
    pub fn tool_result<'a>(&self, output: &'a Output) -> ToolResult<'a> {
        let error = output.error.as_ref().map(|error| ErrorMeta { code: error.code, retryable: error.retryable });
        ToolResult {
            result_type: self.is_modern.then_some("complete"),
            content: &output.blocks,
            // Earlier revisions take only an object.
            structured_content: output.structured.as_ref().filter(|it| self.is_modern || it.as_str().starts_with('{')),
            is_error: error.is_some(),
            meta: ResultMeta { call_id: output.id, error },
        }
    }

    /// The JSON-RPC response with this result.
    pub fn reply(&self, result: impl Serialize) -> Vec<u8> {
        #[derive(Serialize)]
        struct Reply<'a, T> {
            jsonrpc: &'static str,
            id: &'a RequestId,
            result: T,
        }
        let mut text = Vec::with_capacity(512);
        serde_json::to_writer(&mut text, &Reply { jsonrpc: "2.0", id: &self.id, result }).expect("a reply is JSON");
        text
    }

    /// The JSON-RPC response with this ending.
    pub async fn reply_with(self, ending: Result<CallJson, Refusal>) -> Reply {
        let may_be_cut = self.caller.result_budget().is_some();
        let render = move |call| {
            let mut output = self.caller.output_of(call);
            output.blocks.extend(self.note.map(ContentBlock::text));
            self.reply(self.tool_result(&output))
        };
        Reply::of(ending, may_be_cut, render).await
    }

    pub fn output(&self, output: &Output) -> Response {
        json(self.reply(self.tool_result(output)))
    }

    pub fn error(&self, error: ErrorData) -> Response {
        let is_bad_request = self.is_modern && error.code == ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY;
        let status = if is_bad_request { StatusCode::BAD_REQUEST } else { StatusCode::OK };
        (status, axum::Json(JsonRpcError::new(Some(self.id.clone()), error))).into_response()
    }
}

/// It has no id, since a stream cannot be resumed.
pub fn event(message: &[u8]) -> Bytes {
    [b"data: ", message, b"\n\n"].concat().into()
}
