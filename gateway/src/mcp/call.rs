//! `tools/call`: one JSON response if the call ends soon and quietly, and else a stream.

use std::{future::pending, sync::Arc};

use axum::{http::HeaderMap, response::Response};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, future, stream::iter};
use rmcp::{ErrorData, model::ProgressToken};
use serde_json::{Map, Value};
use toolfleet_protocol::{CallError, CallId, Class, Code, Definition, Json};

use super::{
    exchange::{self, Exchange},
    message::{Meta, Params},
    progress::Reporter,
    protocol_error, tasks,
};
use crate::{
    Service,
    rest::stream::{Format, keep_open},
    service::{Caller, Mode, OpenRequest, Refusal, Resolved, Submission, Watch},
};

/// The keyword by which an input schema names the client capabilities that its tool cannot do without.
const REQUIRES: &str = "x-mcp-requires";

pub async fn answer(exchange: Exchange, params: Params, headers: &HeaderMap) -> Response {
    let Exchange { service, caller, .. } = &exchange;
    let open = exchange::request_name(headers, &exchange.id).map(|name| service.open_request(caller, &name));
    let mut meta = params.meta.map(|meta| *meta).unwrap_or_default();
    let arguments = match params.arguments.map(Json::from_raw).transpose() {
        Ok(arguments) => arguments,
        Err(error) => {
            return exchange
                .output(&CallError::new(Code::InvalidArguments, format!("the arguments are {error}")).into());
        }
    };
    let (tool, arguments) = match service.resolve(caller, &params.name, arguments).await {
        Ok(Resolved::Call { tool, arguments }) => (tool, arguments),
        Ok(Resolved::Answered(output)) => return exchange.output(&output),
        Err(error) => return exchange.error(protocol_error(error)),
    };
    if let Some(error) = missing_capability(&tool.definition, &meta) {
        return exchange.error(error);
    }
    let submitted = async {
        let mut submission = Submission { arguments, ..meta.submission(headers)? };
        if exchange.is_modern && tasks::suits(&tool.definition, &meta) {
            tasks::prepare(&mut submission);
        } else if meta.progress_token.is_some() {
            submission.mode = Mode::Stream;
        }
        Ok::<_, Refusal>((submission.mode, service.submit(caller, &tool.definition.slug, submission).await?))
    };
    match submitted.await {
        Err(refusal) => exchange.output(&caller.output(Err(refusal))),
        Ok((Mode::Detach, watch)) => Box::pin(tasks::start(exchange, watch)).await,
        Ok((mode, watch)) => {
            let attendance = Attendance::new(&exchange, &watch, mode);
            match meta.progress_token {
                Some(token) => Box::pin(report(exchange, watch, token, attendance, open)).await,
                None => wait(exchange, watch, attendance, open).await,
            }
        }
    }
}

async fn wait(exchange: Exchange, mut watch: Watch, mut attendance: Attendance, open: Option<OpenRequest>) -> Response {
    let service = exchange.service.clone();
    let mut reply = Box::pin(async move {
        tokio::select! {
            biased;
            ending = watch.ending() => {
                attendance.saw_the_end();
                Some(exchange.reply(exchange.tool_result(&exchange.caller.output(ending))))
            }
            () = withdrawn(open) => attendance.withdraw(),
        }
    });
    // Past this a proxy would take the silence for a dead connection, and only a stream can break it.
    let reply = match tokio::time::timeout(service.settings().keep_alive, &mut reply).await {
        Ok(Some(reply)) => return exchange::json(reply),
        Ok(None) => future::ready(None).boxed(),
        Err(_) => reply,
    };
    keep_open(&service, Format::Sse, reply.map(|reply| iter(reply.map(|it| exchange::event(&it)))).flatten_stream())
}

async fn report(
    exchange: Exchange,
    watch: Watch,
    token: ProgressToken,
    attendance: Attendance,
    open: Option<OpenRequest>,
) -> Response {
    let (service, id) = (exchange.service.clone(), watch.envelope().id);
    let batches = match watch.events(None).await {
        Ok(batches) => batches.boxed(),
        Err(error) => return exchange.output(&lost_track(id, &error.message).into()),
    };
    let start = Some((exchange, batches, Reporter::new(token), attendance, withdrawn(open).boxed()));
    let wire = futures::stream::unfold(start, move |state| async move {
        let (exchange, mut batches, mut reporter, mut attendance, mut withdrawn) = state?;
        let batch = tokio::select! {
            batch = batches.next() => batch,
            () = &mut withdrawn => return attendance.withdraw(),
        };
        let (mut wire, ending) = match batch {
            Some(batch) => reporter.take_in(batch),
            None => (Vec::new(), Some(Err(lost_track(id, "the call's events broke off").into()))),
        };
        let Some(ending) = ending else {
            return Some((Bytes::from(wire), Some((exchange, batches, reporter, attendance, withdrawn))));
        };
        attendance.saw_the_end();
        wire.extend(exchange::event(&exchange.reply(exchange.tool_result(&exchange.caller.output(ending)))));
        Some((wire.into(), None))
    });
    keep_open(&service, Format::Sse, wire.filter(|wire| future::ready(!wire.is_empty())))
}

fn lost_track(id: CallId, why: &str) -> CallError {
    CallError::new(Code::OutcomeUnknown, format!("{why}; call {id} may have taken effect, or may yet"))
}

async fn withdrawn(open: Option<OpenRequest>) {
    match open {
        Some(open) => open.withdrawn().await,
        None => pending().await,
    }
}

/// Cancels a call whose client has said, in the way of its revision, that it no longer wants it.
struct Attendance {
    /// Absent once the call has ended, and for one that its [`Watch`] cancels anyway.
    canceller: Option<(Arc<Service>, Caller, CallId)>,
    hang_up_cancels: bool,
}

impl Attendance {
    fn new(exchange: &Exchange, watch: &Watch, mode: Mode) -> Self {
        let id = watch.envelope().id;
        let cancels_itself = id.class() == Class::Quick && mode == Mode::Wait;
        let hang_up_cancels = match id.class() {
            Class::Quick => true,
            Class::Durable => exchange.is_modern,
            // A key says that the client means to come back.
            Class::Keyed => false,
        };
        let canceller = (!cancels_itself).then(|| (exchange.service.clone(), exchange.caller.clone(), id));
        Self { canceller, hang_up_cancels }
    }

    fn saw_the_end(&mut self) {
        self.canceller = None;
    }

    /// A withdrawn request gets no reply.
    fn withdraw<Reply>(mut self) -> Option<Reply> {
        self.hang_up_cancels = true;
        None
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        if let Some((service, caller, id)) = self.canceller.take().filter(|_| self.hang_up_cancels) {
            // If it is the gateway that is stopping, this task never runs, and the call goes on.
            tokio::spawn(async move { service.cancel(&caller, id.as_str()).await });
        }
    }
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
