//! Which tools a process is running, so that its crash can be put down to them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use toolfleet_protocol::Tenant;

pub type ToolName = Arc<str>;
type Report = Box<dyn Fn(Vec<(ToolName, Tenant)>) + Send + Sync>;

#[derive(Default)]
pub struct Running {
    calls: Mutex<Calls>,
    report: OnceLock<Report>,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    awaited: HashMap<u64, Call>,
    /// Kept until the process shows that it still works, since a call that hangs it times out first.
    cancelled: Vec<Call>,
}

struct Call {
    tool: ToolName,
    tenant: Tenant,
    /// Its place in the process's input.
    position: u64,
}

impl Running {
    /// Says who is told of the suspects. The first to be named stays.
    pub fn report_to(&self, report: impl FnOnce() -> Report) {
        self.report.get_or_init(report);
    }

    /// Gives an id for [`Self::end`].
    pub fn begin(&self, tool: ToolName, tenant: Tenant, position: u64) -> u64 {
        let mut calls = self.calls.lock();
        calls.last_id += 1;
        let id = calls.last_id;
        calls.awaited.insert(id, Call { tool, tenant, position });
        id
    }

    pub fn end(&self, id: u64, was_cancelled: bool) {
        let mut calls = self.calls.lock();
        let call = calls.awaited.remove(&id);
        calls.cancelled.extend(call.filter(|_| was_cancelled));
    }

    pub fn has_responded(&self) {
        self.calls.lock().cancelled.clear();
    }

    /// Reports the tools of the calls in the first `read` bytes of input, each with the tenant of its newest call.
    /// No call is reported twice.
    pub fn blame(&self, read: u64) {
        let mut calls: Vec<_> = {
            let Calls { awaited, cancelled, .. } = &mut *self.calls.lock();
            let awaited = awaited.extract_if(|_, call| call.position < read).map(|(_, call)| call);
            awaited.chain(cancelled.extract_if(.., |call| call.position < read)).collect()
        };
        calls.sort_by_key(|call| call.position);
        let tools: BTreeMap<_, _> = calls.into_iter().map(|call| (call.tool, call.tenant)).collect();
        if let Some(report) = self.report.get().filter(|_| !tools.is_empty()) {
            report(tools.into_iter().collect());
        }
    }
}
