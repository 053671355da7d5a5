//! The Tasks extension. A task is a durable call, under the same id.

use std::time::Duration;

use axum::response::Response;
use rmcp::{
    ErrorData,
    model::{CreateTaskResult, TASKS_EXTENSION_ID, Task, TaskStatus},
};
use serde::Serialize;
use toolfleet_protocol::{Approval, Call, Code, Definition, Effect, Status, Timestamp};

use super::{
    exchange::{Exchange, ToolResult},
    message::Meta,
    protocol_error,
    reply::Reply,
};
use crate::{
    rest::reply::json,
    service::{CallSummary, Mode, Submission, Watch},
};

/// A call that ends within this gets its result, which saves the client a poll.
const SHORTCUT: Duration = Duration::from_millis(250);
const POLL_INTERVAL_MS: u64 = 1000;

/// Whether the client takes tasks, and the call would be on disk anyway or may have to wait for a person.
pub fn suits(tool: &Definition, meta: &Meta) -> bool {
    let extensions = meta.capabilities.as_ref().and_then(|capabilities| capabilities.get("extensions"));
    extensions.is_some_and(|extensions| extensions.get(TASKS_EXTENSION_ID).is_some())
        && (tool.effect != Effect::Read || tool.durable || tool.approval != Approval::Never)
}

pub fn prepare(submission: &mut Submission) {
    submission.mode = Mode::Detach;
    // A task must be kept for as long as it says, and only a call with a key is never removed early.
    submission.retry_key.get_or_insert_with(|| format!("task-{:032x}", rand::random::<u128>()));
}

pub async fn start(exchange: Exchange, mut watch: Watch) -> Response {
    match watch.within(SHORTCUT).await {
        Ok(call) if !call.finished => {
            let call = watch.envelope();
            let mut task = task(&exchange, call.id.as_str(), call.accepted_at, None);
            task.status_message = call.waiting.as_ref().map(|waiting| waiting.message.clone());
            json(exchange.reply(CreateTaskResult::new(task)))
        }
        ending => exchange.reply_with(ending).await.into_json(),
    }
}

/// Answers `tasks/get`.
pub async fn show(exchange: Exchange, id: &str) -> Response {
    let (call, summary) = match exchange.service.call_and_summary(&exchange.caller, id).await {
        Ok(found) => found,
        Err(error) => return exchange.error(protocol_error(error)),
    };
    let CallSummary { accepted_at, finished_at, .. } = summary;
    let (task, may_be_cut) = (task(&exchange, id, accepted_at, finished_at), exchange.caller.result_budget().is_some());
    Reply::of(Ok(call), may_be_cut, move |call| describe(&exchange, task, call)).await.into_json()
}

fn describe(exchange: &Exchange, task: Task, call: Call) -> Vec<u8> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Shown<'a> {
        result_type: &'static str,
        #[serde(flatten)]
        task: Task,
        #[serde(skip_serializing_if = "Option::is_none")]
        result: Option<ToolResult<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<ErrorData>,
    }
    let mut shown = Shown { result_type: "complete", task, result: None, error: None };
    let output;
    shown.task.status = match (call.status, call.error.clone()) {
        (Status::Finished, Some(error)) if error.code == Code::Cancelled => {
            shown.task.status_message = Some(error.message);
            TaskStatus::Cancelled
        }
        // What a tool reports is a result. Here it is the fleet that lost the result.
        (Status::Finished, Some(error)) if error.code == Code::OutcomeUnknown => {
            shown.error = Some(protocol_error(error));
            TaskStatus::Failed
        }
        (Status::Finished, _) => {
            output = exchange.caller.output_of(call);
            shown.result = Some(exchange.tool_result(&output));
            TaskStatus::Completed
        }
        (status, _) => {
            shown.task.status_message = Some(if status == Status::Running { "running" } else { "waiting" }.into());
            TaskStatus::Working
        }
    };
    exchange.reply(shown)
}

fn task(exchange: &Exchange, id: &str, created: Timestamp, finished: Option<Timestamp>) -> Task {
    // MCP counts this from the creation, and the fleet from the ending.
    let ttl =
        (finished.unwrap_or_else(Timestamp::now) - created) + exchange.service.settings().storage.keep_durable_for;
    let updated = finished.unwrap_or(created);
    Task::new(id, TaskStatus::Working, created.to_string(), updated.to_string())
        .with_ttl_ms(ttl.as_millis() as u64)
        .with_poll_interval_ms(POLL_INTERVAL_MS)
}
