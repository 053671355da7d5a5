//! `tools/call`: makes a call, or goes on with the one that asked for input.

use axum::{http::HeaderMap, response::Response};
use futures::{FutureExt, future::BoxFuture};
use rmcp::{ErrorData, model::ProgressToken};
use serde_json::{Map, Value};
use toolfleet_protocol::{CallError, Class, Code, Definition, Json};

use super::{
    cancellation::{CancelGuard, cancellation},
    errors::protocol_error,
    follow::{self, Asking},
    input::Rounds,
    large::LargeArguments,
    message::{Meta, Params},
    request::McpRequest,
    session::{self, CancelReason},
    tasks,
};
use crate::service::{
    calls::{CallWatch, ResponseMode, Submission},
    models::{ResolvedCall, model_output},
};

/// The keyword by which an input schema names the client capabilities that its tool cannot do without.
const REQUIRES: &str = "x-mcp-requires";
/// For a client that times out silently, so that we cannot know whether it got the first answer.
const JOINED: &str = "[This repeats an earlier call whose answer may have been lost, so the tool did not run again and \
                      this is that call's result. To run it a second time, call it once more.]";

pub async fn answer(
    request: McpRequest,
    params: Params,
    large: Option<LargeArguments>,
    headers: &HeaderMap,
) -> Response {
    let McpRequest { api, caller, .. } = &request;
    let cancellation = cancellation(&request, headers);
    let mut meta = params.meta.map(|meta| *meta).unwrap_or_default();
    meta.progress_token.take_if(|_| !request.can_stream);
    let (large, body) = large.map(|large| (large.json, large.body)).unzip();
    let arguments = match large.or_else(|| params.arguments.map(Json::from_raw)).transpose() {
        Ok(arguments) => arguments,
        Err(error) => {
            return request
                .output(&CallError::new(Code::InvalidArguments, format!("the arguments are {error}")).into());
        }
    };
    let mut submission = match meta.submission(headers) {
        Ok(submission) => submission,
        Err(error) => return request.output(&error.into()),
    };
    // Before 2026-07-28, a question needs a stream.
    let features = submission.can_answer.filter(|_| request.is_modern || request.can_stream).unwrap_or_default();
    submission.can_answer = Some(features);
    let rounds = || Rounds::new(&params.name, arguments.as_ref());
    if let Some(state) = params.request_state.filter(|_| request.is_modern) {
        let (rounds, user) = (rounds(), submission.user_id.as_deref());
        let watch = match Box::pin(rounds.resume(&request, user, &state, params.input_responses)).await {
            Ok(watch) => watch,
            Err(error) => return request.error(error),
        };
        let is_task = watch.envelope().id.class() == Class::Keyed && tasks::are_supported(&meta);
        let mode = if is_task { ResponseMode::Detach } else { ResponseMode::Stream };
        let asking = Asking { features, rounds: Some(rounds) };
        return respond(request, watch, mode, asking, meta.progress_token, cancellation).await;
    }
    let asking = Asking { features, rounds: (request.is_modern && !features.is_empty()).then(rounds) };
    let (tool, arguments) = match api.models.resolver.resolve(caller, &params.name, arguments).await {
        ResolvedCall::Call { tool, arguments } => (Ok(tool), arguments),
        ResolvedCall::Refused { name, arguments } => (Err(name), arguments),
        ResolvedCall::Answered(output) => return request.output(&output),
    };
    let definition = tool.as_ref().ok().map(|tool| &tool.definition);
    if let Some(error) = definition.and_then(|tool| missing_capability(tool, &meta)) {
        return request.error(error);
    }
    if request.is_modern && definition.is_some_and(|tool| tasks::suits(tool, &meta)) {
        tasks::prepare(&mut submission);
    } else if meta.progress_token.is_some() {
        submission.mode = ResponseMode::Stream;
    }
    // Submit even if the tool is refused now: an earlier try of this request may have been accepted.
    let (slug, mode) = (tool.as_ref().map_or_else(String::as_str, |tool| &tool.definition.slug), submission.mode);
    let submitted = api.calls.submissions.submit(caller, slug, Submission { arguments, ..submission }).await;
    drop(body);
    match submitted {
        Err(refusal) if tool.is_err() && slug == params.name && is_about_the_tool(refusal.error()) => {
            request.error(protocol_error(refusal.error().clone()))
        }
        Err(refusal) => request.output(&model_output(caller, *refusal.0)),
        Ok(watch) => {
            let may_be_meant_twice = watch.has_joined() && session::silent(headers).is_some();
            let request = McpRequest { note: may_be_meant_twice.then_some(JOINED), ..request };
            respond(request, watch, mode, asking, meta.progress_token, cancellation).await
        }
    }
}

/// Not `async`, so that its large arguments are moved only once.
fn respond(
    request: McpRequest,
    watch: CallWatch,
    mode: ResponseMode,
    asking: Asking,
    token: Option<ProgressToken>,
    cancellation: impl Future<Output = CancelReason> + Send + 'static,
) -> BoxFuture<'static, Response> {
    if mode == ResponseMode::Detach {
        return tasks::start(request, watch, asking).boxed();
    }
    let guard = CancelGuard::new(&request, &watch, mode);
    if token.is_some() {
        follow::stream(request, watch, asking, token, guard, cancellation.boxed()).boxed()
    } else if asking.rounds.is_none() && !asking.features.is_empty() {
        follow::wait_then_stream(request, watch, asking, guard, cancellation.boxed()).boxed()
    } else {
        follow::wait(request, watch, asking, guard, cancellation).boxed()
    }
}

fn is_about_the_tool(error: &CallError) -> bool {
    matches!(error.code, Code::UnknownTool | Code::Forbidden | Code::Unavailable)
}

fn missing_capability(tool: &Definition, meta: &Meta) -> Option<ErrorData> {
    fn covers(declared: Option<&Map<String, Value>>, required: &Value) -> bool {
        let is_declared = |(name, inner)| {
            declared.and_then(|it| it.get::<String>(name)).is_some_and(|it| covers(it.as_object(), inner))
        };
        required.as_object().into_iter().flatten().all(is_declared)
    }
    let required = tool.input_schema.get(REQUIRES).filter(|required| !covers(meta.capabilities.as_ref(), required))?;
    Some(ErrorData::missing_required_client_capability(serde_json::from_value(required.clone()).ok()?))
}
