//! `tools/call`: one JSON response if the call ends soon and quietly, and else a stream.

use axum::{http::HeaderMap, response::Response};
use futures::{
    FutureExt, StreamExt,
    future::{self, BoxFuture},
    stream::iter,
};
use rmcp::{ErrorData, model::ProgressToken};
use serde_json::{Map, Value};
use toolfleet_protocol::{CallError, CallId, Code, Definition, Json};

use super::{
    attendance::{self, Attendance},
    exchange::Exchange,
    large::LargeArguments,
    message::{Meta, Params},
    progress::Reporter,
    protocol_error,
    reply::Reply,
    session::{self, Reason},
    tasks,
};
use crate::{
    rest::stream::{Format, keep_open},
    service::{Loading, Mode, Refusal, Resolved, Submission, Watch},
};

/// The keyword by which an input schema names the client capabilities that its tool cannot do without.
const REQUIRES: &str = "x-mcp-requires";
/// For a silent client, of which we cannot know whether it got the first answer.
const JOINED: &str = "[This repeats an earlier call whose answer may have been lost, so the tool did not run again and \
                      this is that call's result. To run it a second time, call it once more.]";

pub async fn answer(
    exchange: Exchange,
    params: Params,
    large: Option<LargeArguments>,
    headers: &HeaderMap,
) -> Response {
    let Exchange { service, caller, .. } = &exchange;
    let withdrawal = attendance::withdrawal(&exchange, headers);
    let mut meta = params.meta.map(|meta| *meta).unwrap_or_default();
    let (large, body) = large.map(|large| (large.json, large.body)).unzip();
    let arguments = match large.or_else(|| params.arguments.map(Json::from_raw)).transpose() {
        Ok(arguments) => arguments,
        Err(error) => {
            return exchange
                .output(&CallError::new(Code::InvalidArguments, format!("the arguments are {error}")).into());
        }
    };
    let (tool, arguments) = match service.resolve(caller, &params.name, arguments).await {
        Resolved::Call { tool, arguments } => (Ok(tool), arguments),
        Resolved::Refused { name, arguments, .. } => (Err(name), arguments),
        Resolved::Answered(output) => return exchange.output(&output),
    };
    let definition = tool.as_ref().ok().map(|tool| &tool.definition);
    if let Some(error) = definition.and_then(|tool| missing_capability(tool, &meta)) {
        return exchange.error(error);
    }
    // A tool that is refused now may have taken this very request before.
    let slug = tool.as_ref().map_or_else(String::as_str, |tool| &tool.definition.slug);
    let submitted = async {
        let mut submission = Submission { arguments, ..meta.submission(headers)? };
        if exchange.is_modern && definition.is_some_and(|tool| tasks::suits(tool, &meta)) {
            tasks::prepare(&mut submission);
        } else if meta.progress_token.is_some() {
            submission.mode = Mode::Stream;
        }
        Ok::<_, Refusal>((submission.mode, service.submit(caller, slug, submission).await?))
    };
    let submitted = submitted.await;
    drop(body);
    match submitted {
        Err(refusal) if tool.is_err() && slug == params.name && is_about_the_tool(refusal.error()) => {
            exchange.error(protocol_error(refusal.error().clone()))
        }
        Err(refusal) => exchange.output(&caller.output_of(*refusal.0)),
        Ok((Mode::Detach, watch)) => Box::pin(tasks::start(exchange, watch)).await,
        Ok((mode, watch)) => {
            let attendance = Attendance::new(&exchange, &watch, mode);
            let may_be_meant_twice = watch.has_joined() && session::silent(headers).is_some();
            let exchange = Exchange { note: may_be_meant_twice.then_some(JOINED), ..exchange };
            match meta.progress_token {
                Some(token) => Box::pin(report(exchange, watch, token, attendance, withdrawal.boxed())).await,
                None => wait(exchange, watch, attendance, withdrawal).await,
            }
        }
    }
}

fn is_about_the_tool(error: &CallError) -> bool {
    matches!(error.code, Code::UnknownTool | Code::Forbidden | Code::Unavailable)
}

async fn wait(
    exchange: Exchange,
    mut watch: Watch,
    mut attendance: Attendance,
    withdrawal: impl Future<Output = Reason> + Send + 'static,
) -> Response {
    let service = exchange.service.clone();
    let mut reply = Box::pin(async move {
        tokio::select! {
            biased;
            ending = watch.ending() => {
                attendance.saw_the_end();
                Some(exchange.reply_with(ending).await)
            }
            reason = withdrawal => attendance.withdraw(reason),
        }
    });
    // Past this a proxy would take the silence for a dead connection, and only a stream can break it.
    let reply = match tokio::time::timeout(service.settings().keep_alive, &mut reply).await {
        Ok(Some(reply)) => return reply.into_json(),
        Ok(None) => future::ready(None).boxed(),
        Err(_) => reply,
    };
    keep_open(&service, Format::Sse, reply.map(|reply| iter(reply).flat_map(Reply::into_event)).flatten_stream())
}

async fn report(
    exchange: Exchange,
    watch: Watch,
    token: ProgressToken,
    attendance: Attendance,
    withdrawn: BoxFuture<'static, Reason>,
) -> Response {
    let (service, id) = (exchange.service.clone(), watch.envelope().id);
    let batches = match watch.events(None, Loading::EndingApart).await {
        Ok(batches) => batches.boxed(),
        Err(error) => return exchange.output(&lost_track(id, &error.message).into()),
    };
    let start = Some((exchange, batches, Reporter::new(token), attendance, withdrawn));
    let wire = futures::stream::unfold(start, move |state| async move {
        let (exchange, mut batches, mut reporter, mut attendance, mut withdrawn) = state?;
        let batch = tokio::select! {
            batch = batches.next() => batch,
            reason = &mut withdrawn => return attendance.withdraw(reason),
        };
        let (wire, ending) = match batch {
            Some(batch) => reporter.take_in(batch),
            None => (Vec::new(), Some(Err(lost_track(id, "the call's events broke off").into()))),
        };
        let wire = exchange.service.share(&exchange.caller.tenant).count(wire);
        let wire = iter((!wire.is_empty()).then_some(wire));
        let Some(ending) = ending else {
            return Some((wire.left_stream(), Some((exchange, batches, reporter, attendance, withdrawn))));
        };
        attendance.saw_the_end();
        let reply = Box::pin(exchange.reply_with(ending)).map(Reply::into_event).flatten_stream();
        Some((wire.chain(reply).right_stream(), None))
    });
    keep_open(&service, Format::Sse, wire.flatten())
}

fn lost_track(id: CallId, why: &str) -> CallError {
    CallError::new(Code::OutcomeUnknown, format!("{why}; call {id} may have taken effect, or may yet"))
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
