//! Passes tool calls' arguments and results as raw JSON, bypassing rmcp's types.
//! Those would round long numbers and reject new kinds of content.
//!
//! Both transports show each message to [`McpCalls`] as text. That also keeps progress in order, and ahead of the result.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
    sync::{Arc, OnceLock, Weak, atomic::AtomicBool},
};

use parking_lot::Mutex;
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ErrorData, GetExtensions, GetMeta, ProgressToken, RequestId};
use serde::Deserialize;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use toolfleet_protocol::{ClientFeature, Failure, Json, Progress, well_formed};
use toolfleet_worker::Run;

use super::{logs, notices::Notices};
use crate::{data::payload, process::long_running::SoleCall};

/// Travels in the extensions of its request.
pub struct McpCall {
    /// A tool's.
    pub arguments: Option<Arc<Json>>,
    pub run: Run,
    /// Whether users can connect to the server by OAuth.
    pub has_oauth: bool,
    /// Set once the request may have left. Over stdio it is the place in the server's input.
    pub sent_at: OnceLock<u64>,
    /// The result as the server wrote it, or what the transport knows of a failure.
    pub outcome: Mutex<Option<Result<String, Failure>>>,
    /// The ids of the requests that the server has sent in this call's own HTTP response.
    pub server_requests: Mutex<Vec<RequestId>>,
}

#[derive(Default)]
pub struct McpCalls {
    pending: Mutex<Pending>,
    /// Set after a response that may mean that the server has lost the session, such as a 400.
    pub session_may_be_lost: AtomicBool,
    pub session_is_lost: AtomicBool,
    /// Whether a remote server has given a session id. Without one, it cannot keep anything for this client.
    pub has_session: AtomicBool,
    /// False in an instance's session, which is never replaced without its caller being told.
    pub is_shared: bool,
    /// Gets what the server logs.
    pub sole_call: Arc<SoleCall>,
    pub notices: Notices,
    /// The listed tools that run only as tasks of revision 2025-11-25. rmcp's `Tool` has no field for that.
    pub need_tasks: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct Pending {
    by_id: HashMap<RequestId, Weak<McpCall>>,
    by_token: HashMap<ProgressToken, Weak<McpCall>>,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<RequestId>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Value>,
}

pub enum Replacement {
    Text(String),
    /// For a result that its call has taken.
    EmptyResult(RequestId),
}

impl McpCall {
    pub fn of(message: &ClientJsonRpcMessage) -> Option<Arc<Self>> {
        let ClientJsonRpcMessage::Request(request) = message else { return None };
        request.request.extensions().get::<Weak<Self>>()?.upgrade()
    }

    /// Sees each message of the call's own HTTP response.
    pub fn note_request(&self, text: &str) {
        if ClientFeature::ALL.iter().any(|feature| text.contains(feature.method()))
            && let Ok(Message { id: Some(id), method: Some(_), .. }) = serde_json::from_str(text)
        {
            self.server_requests.lock().push(id);
        }
    }

    pub fn fail(&self, failure: Failure) {
        self.outcome.lock().get_or_insert(Err(failure));
    }
}

impl McpCalls {
    pub fn new(is_shared: bool, notices: Notices) -> Self {
        Self { is_shared, notices, ..Self::default() }
    }

    /// The text to send for `message`. `None` for a call that was abandoned before it was sent.
    pub fn outgoing(&self, message: &ClientJsonRpcMessage) -> Option<Vec<u8>> {
        let text = to_raw_value(message).expect("a message is JSON");
        let marked = match message {
            ClientJsonRpcMessage::Request(it) => it.request.extensions().get::<Weak<McpCall>>().map(|call| (it, call)),
            _ => None,
        };
        let Some((request, call)) = marked else { return Some(text.get().into()) };
        let (weak, call) = (call, call.upgrade()?);
        let mut pending = self.pending.lock();
        pending.by_id.insert(request.id.clone(), weak.clone());
        pending.by_token.extend(request.request.get_meta().get_progress_token().map(|token| (token, weak.clone())));
        drop(pending);

        let Some(arguments) = &call.arguments else { return Some(text.get().into()) };
        let mut fields = payload::fields(&text)?;
        let mut params = payload::fields(fields.get("params")?)?;
        params.insert("arguments".into(), arguments.as_raw());
        let params = to_raw_value(&params).ok()?;
        fields.insert("params".into(), &params);
        serde_json::to_vec(&fields).ok()
    }

    /// Takes a call's progress or result out of a message. Returns what rmcp should get instead, if it differs.
    pub async fn incoming(&self, text: &[u8]) -> Option<Replacement> {
        // rmcp would drop a message with a broken character, and its call would never end.
        let escaped = well_formed(text);
        let repaired = str::from_utf8(&escaped).map_or_else(|_| String::from_utf8_lossy(&escaped), Cow::Borrowed);
        let instead = self.take(&repaired).await;
        instead.or_else(|| (repaired.as_bytes() != text).then(|| Replacement::Text(repaired.into_owned())))
    }

    async fn take(&self, text: &str) -> Option<Replacement> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Addressed {
            progress_token: ProgressToken,
        }
        let message: Message = serde_json::from_str(text).ok()?;
        message.method.iter().for_each(|method| self.notices.observe(method, message.params));
        match message {
            // An error counts even beside a result, and in any shape.
            Message { id: Some(id), error: Some(error), .. } if error != false => {
                let code = error["code"].as_i64().and_then(|code| code.try_into().ok());
                let message =
                    error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), Into::into);
                let error = ErrorData::new(
                    code.map_or(ErrorCode::INTERNAL_ERROR, ErrorCode),
                    message,
                    error.get("data").cloned(),
                );
                Some(Replacement::Text(json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string()))
            }
            Message { id: Some(id), result: Some(result), .. } => {
                let call = self.pending.lock().by_id.get(&id).and_then(Weak::upgrade);
                let Some(call) = call else {
                    self.note_task_tools(result);
                    return None;
                };
                *call.outcome.lock() = Some(Ok(result.get().into()));
                Some(Replacement::EmptyResult(id))
            }
            Message { method: Some(method), params: Some(params), .. } if method == "notifications/message" => {
                logs::keep(params, &self.sole_call.get()?);
                None
            }
            Message { method: Some(method), params: Some(params), .. } if method == "notifications/progress" => {
                let token = serde_json::from_str::<Addressed>(params.get()).ok()?.progress_token;
                let run = self.pending.lock().by_token.get(&token)?.upgrade()?.run.clone();
                let progress = serde_json::from_str::<Progress>(params.get()).ok()?;
                // Past the limit of its output, the call fails when it ends.
                tokio::select! {
                    biased;
                    _ = run.progress(progress) => None,
                    () = run.cancelled() => None,
                }
            }
            _ => None,
        }
    }

    fn note_task_tools(&self, result: &RawValue) -> Option<()> {
        let list: Value = serde_json::from_str(Some(result.get()).filter(|it| it.contains("\"taskSupport\""))?).ok()?;
        let tools = list["tools"].as_array()?.iter().filter(|tool| tool["execution"]["taskSupport"] == "required");
        self.need_tasks.lock().extend(tools.filter_map(|tool| Some(tool["name"].as_str()?.to_owned())));
        Some(())
    }

    pub fn forget(&self, id: &RequestId, token: &ProgressToken) {
        let mut pending = self.pending.lock();
        pending.by_id.remove(id);
        pending.by_token.remove(token);
    }

    /// The call that a request from the server belongs to. A guess could show one user's question to another.
    pub fn call_that_asks(&self, request: &RequestId) -> Result<Run, &'static str> {
        let by_stream = self.running().into_iter().find(|call| call.server_requests.lock().contains(request));
        by_stream.map(|call| call.run.clone()).or_else(|| self.sole_call.get()).ok_or(
            "toolfleet cannot tell which call this request belongs to: limit the server to one call at a time for \
             each user, with `concurrency = 1` and `concurrency_per = \"user\"`",
        )
    }

    pub fn running(&self) -> Vec<Arc<McpCall>> {
        self.pending.lock().by_id.values().filter_map(Weak::upgrade).collect()
    }
}
