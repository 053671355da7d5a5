//! The parts of a JSON-RPC message that are read here, with a tool's arguments left as text.

use std::borrow::Cow;

use axum::http::HeaderMap;
use rmcp::model::{ProgressToken, ProtocolVersion, RequestId};
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};
use toolfleet_protocol::{CallError, Json, Trace};
use toolfleet_telemetry::Api;

use super::session;
use crate::{
    http::headers::{self, lenient_text},
    service::calls::Submission,
};

pub const USER_HEADER: &str = "toolfleet-user";
const VERSION_HEADER: &str = "mcp-protocol-version";

/// A client's responses to requests for input, by the key of each request.
pub type Responses = indexmap::IndexMap<String, Json>;

#[derive(Deserialize)]
pub struct Message<'a> {
    jsonrpc: &'a str,
    pub id: Option<RequestId>,
    #[serde(borrow)]
    pub method: Cow<'a, str>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Params {
    pub name: String,
    pub arguments: Option<Box<RawValue>>,
    pub task_id: String,
    pub request_state: Option<String>,
    pub input_responses: Option<Responses>,
    pub request_id: Option<RequestId>,
    pub reason: Value,
    pub client_info: Value,
    pub capabilities: Map<String, Value>,
    #[serde(rename = "_meta")]
    pub meta: Option<Box<Meta>>,
}

#[derive(Default, Deserialize)]
pub struct Meta {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    version: Option<String>,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    pub capabilities: Option<Map<String, Value>>,
    #[serde(rename = "progressToken")]
    pub progress_token: Option<ProgressToken>,
    #[serde(rename = "toolfleet/user_id")]
    user_id: Option<String>,
    #[serde(rename = "toolfleet/session_id")]
    session_id: Option<String>,
    #[serde(rename = "toolfleet/idempotency_key")]
    idempotency_key: Option<String>,
    traceparent: Option<String>,
    tracestate: Option<String>,
}

impl<'a> Message<'a> {
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        // Serde would also read a struct from a list.
        serde_json::from_slice(body).ok().filter(|_| body.trim_ascii_start().starts_with(b"{"))
    }

    pub fn params(&self) -> serde_json::Result<Params> {
        let object = self.params.map(RawValue::get).filter(|text| text.starts_with('{'));
        serde_json::from_str(object.unwrap_or("{}"))
    }

    /// Whether this is a `tools/call` that rmcp would certainly accept. False in any doubt.
    pub fn is_plain_call(
        &self,
        params: &Params,
        headers: &HeaderMap,
        mirrors_arguments: impl Fn(&str) -> bool,
    ) -> bool {
        let only = |name: &str, wanted: &str| headers.get_all(name).iter().eq([wanted]);
        let meta = params.meta.as_deref();
        let fits_its_revision = match meta.and_then(|meta| meta.version.as_deref()) {
            None if !headers.contains_key(VERSION_HEADER) => true,
            None => {
                let versions = headers.get_all(VERSION_HEADER);
                !is_modern(headers)
                    && ProtocolVersion::KNOWN_VERSIONS.iter().any(|it| versions.iter().eq([it.as_str()]))
            }
            Some(version) => {
                version == ProtocolVersion::V_2026_07_28.as_str()
                    && meta.is_some_and(|meta| meta.capabilities.is_some())
                    && only(VERSION_HEADER, version)
                    && only("mcp-method", "tools/call")
                    && only("mcp-name", &params.name)
                    && !mirrors_arguments(&params.name)
            }
        };
        (self.jsonrpc, &*self.method) == ("2.0", "tools/call")
            && self.id.is_some()
            && !params.name.is_empty()
            && params.arguments.as_ref().is_none_or(|arguments| arguments.get().starts_with('{'))
            && fits_its_revision
    }
}

pub fn id(message: &[u8]) -> Option<RequestId> {
    Message::parse(message)?.id
}

/// Whether the request is of revision 2026-07-28 or later. Their names are dates, and sort as such.
pub fn is_modern(headers: &HeaderMap) -> bool {
    lenient_text(headers, VERSION_HEADER).is_some_and(|version| version >= ProtocolVersion::V_2026_07_28.as_str())
}

impl Meta {
    /// Headers override `_meta`, since they are set by whoever configured the client. For the trace, `_meta` wins.
    pub fn submission(&mut self, headers: &HeaderMap) -> Result<Submission, CallError> {
        let either =
            |name, own: Option<String>| Ok::<_, CallError>(headers::text(headers, name)?.map(String::from).or(own));
        let trace = self.traceparent.as_ref().and_then(|parent| Trace::parse(parent, self.tracestate.as_deref()));
        let from_headers = headers::submission(headers)?;
        let declared = self.capabilities.as_ref().map(session::declared_features);
        let submission = Submission {
            user_id: either(USER_HEADER, self.user_id.take())?,
            session_id: either("toolfleet-session", self.session_id.take())?,
            default_session: session::instance_session(headers),
            idempotency_key: either("idempotency-key", self.idempotency_key.take())?,
            can_answer: from_headers.can_answer.or(Some(declared.unwrap_or_else(|| session::features(headers)))),
            api: Api::Mcp,
            trace: trace.or(from_headers.trace.clone()),
            silent_session: session::silent(headers).map(Into::into),
            ..from_headers
        };
        Ok(submission.joining_unless_keyed())
    }
}
