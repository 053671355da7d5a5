//! One span for each step of a call. Arguments and results stay out of them.

use toolfleet_protocol::{Envelope, Slug, WaitReason};
use tracing::{Span, debug_span};

/// In a gateway: checking a call and queueing it.
pub fn submit(tool: &Slug) -> Span {
    debug_span!("submit", %tool)
}

/// In a gateway: waiting for a call's ending.
pub fn await_ending(call: &Envelope) -> Span {
    debug_span!("await_ending", call = %call.id, tool = %call.tool)
}

/// In a worker: all from a call's delivery to its acknowledgement.
pub fn process(call: &Envelope) -> Span {
    debug_span!("process", call = %call.id, tool = %call.tool, tenant = %call.tenant)
}

/// In a worker: a wait for a limit, a retry or an identical call.
pub fn wait(reason: WaitReason) -> Span {
    debug_span!("wait", ?reason)
}

/// In a worker: one run of the tool.
pub fn attempt(call: &Envelope, attempt: u32) -> Span {
    debug_span!("execute_tool", tool = %call.tool, attempt)
}
