//! One gateway's hold on one write, from its request until it is answered, handed over or too old to be repeated.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::watch, time::timeout};
use toolfleet_protocol::{CallError, CallId, Code, Envelope, Slug, Tenant, lifecycle::Interruption};

use super::{PROMPT, Row, UnansweredWrites, Wanted, random_name};

/// How long after its caller has left a write can be joined.
const REPEAT_TIME: Duration = Duration::from_secs(10 * 60);
/// How often the row of a write that is still awaited is written again, so that it does not expire.
const RENEWAL: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(250);
/// A client that gives up in silence may have done so after this long. The OpenAI Agents SDK waits for 5 s.
const SILENT_PATIENCE: Duration = Duration::from_secs(4);
/// The most writes of one tenant that a gateway holds for callers who have left.
const MOST_ABANDONED: usize = 20_000;

/// What is known of a request before it has a call.
#[derive(Clone)]
pub(super) struct Request {
    pub digest: String,
    pub tenant: Tenant,
    pub tool: Slug,
    /// Whether its caller can come back for that very call: by its id, or by sending the same turn.
    pub is_resumable: bool,
    /// Whether the answer waits for the call's ending.
    pub waits: bool,
    pub silent_session: Option<String>,
}

pub struct Hold {
    request: Request,
    call: CallId,
    since: Instant,
    state: watch::Sender<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Awaited,
    Abandoned,
    /// Answered, but so late that a silent client may not have been listening.
    AnsweredLate,
    Over,
}

#[derive(Clone, Copy)]
struct State {
    phase: Phase,
    cancel_at: Option<Instant>,
}

/// Stands for the answer to a write. Dropping it undelivered lets a repeat join the write.
pub struct Receipt(Arc<Hold>);

impl Receipt {
    pub fn deliver(&self) {
        let is_late = self.0.request.silent_session.is_some() && self.0.since.elapsed() >= SILENT_PATIENCE;
        self.0.leave_awaited(if is_late { Phase::AnsweredLate } else { Phase::Over });
    }

    pub fn hold(&self) -> Arc<Hold> {
        self.0.clone()
    }

    pub(super) fn call(&self) -> CallId {
        self.0.call
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.0.leave_awaited(Phase::Abandoned);
    }
}

impl Hold {
    /// Cancels the call after `grace`, unless a repeat has joined it by then.
    pub fn cancel_after(&self, grace: Duration) {
        self.state.send_modify(|state| state.cancel_at = Instant::now().checked_add(grace));
    }

    pub(super) fn may_be_abandoned(&self, now: Instant) -> bool {
        match self.phase() {
            Phase::Awaited => now - self.since > PROMPT,
            Phase::Abandoned | Phase::AnsweredLate => true,
            Phase::Over => false,
        }
    }

    /// Ends the hold and gives its call, if that is one that is `wanted`.
    pub(super) fn give_up_to(&self, wanted: &Wanted) -> Option<CallId> {
        let timed_out_in_silence = || {
            wanted.silent_session.is_some()
                && wanted.silent_session == self.request.silent_session
                && self.since.elapsed() >= SILENT_PATIENCE
        };
        let give_up = |state: &mut State| {
            let is_wanted = match (state.phase, wanted.call) {
                (Phase::Over, _) => false,
                (_, Some(call)) => call == self.call && self.request.is_resumable,
                (phase, None) => phase == Phase::Abandoned || timed_out_in_silence(),
            };
            if is_wanted {
                state.phase = Phase::Over;
            }
            is_wanted
        };
        self.state.send_if_modified(give_up).then_some(self.call)
    }

    fn phase(&self) -> Phase {
        self.state.borrow().phase
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) -> State {
        *self.state.subscribe().wait_for(condition).await.expect("the sender is in `self`")
    }

    fn leave_awaited(&self, phase: Phase) {
        self.state.send_if_modified(|state| {
            let was_awaited = state.phase == Phase::Awaited;
            if was_awaited {
                state.phase = phase;
            }
            was_awaited
        });
    }
}

impl UnansweredWrites {
    pub(super) fn hold(self: &Arc<Self>, request: Request, call: CallId) -> Receipt {
        let state = watch::Sender::new(State { phase: Phase::Awaited, cancel_at: None });
        let hold = Arc::new(Hold { request, call, since: Instant::now(), state });
        self.holds.lock().entry(hold.request.digest.clone()).or_default().push(hold.clone());
        self.tasks.spawn(self.clone().keep(hold.clone()));
        Receipt(hold)
    }

    pub fn require_room(&self, tenant: &Tenant) -> Result<(), CallError> {
        if self.abandoned.lock().get(tenant).is_none_or(|count| *count < MOST_ABANDONED) {
            return Ok(());
        }
        let message = format!(
            "this tenant has left {MOST_ABANDONED} recent writes without reading their answers, which is the limit; \
             send an idempotency key, or try again later"
        );
        Err(CallError::new(Code::Overloaded, message))
    }

    /// Expects the tool's writes to be slow, as one that waits for approval is.
    pub(super) fn expect_slow(&self, envelope: &Envelope) {
        self.prompt_tools.lock().remove(&envelope.tool);
    }

    async fn keep(self: Arc<Self>, hold: Arc<Hold>) {
        let Request { digest, tool, waits, .. } = &hold.request;
        // A gateway that is killed leaves only its rows, so a write that is likely to be slow gets one at once.
        let was_prompt = self.prompt_tools.lock().contains(tool);
        if was_prompt || !waits {
            self.while_awaited(&hold, PROMPT).await;
        }
        if hold.phase() != Phase::Over {
            if was_prompt && *waits {
                self.prompt_tools.lock().remove(tool);
            }
            Box::pin(self.keep_row(&hold)).await;
        }
        let mut holds = self.holds.lock();
        if let Some(alike) = holds.get_mut(digest) {
            alike.retain(|other| !Arc::ptr_eq(other, &hold));
            if alike.is_empty() {
                holds.remove(digest);
            }
        }
    }

    async fn while_awaited(&self, hold: &Hold, longest: Duration) {
        self.closing.run_until_cancelled(timeout(longest, hold.until(|state| state.phase != Phase::Awaited))).await;
    }

    async fn keep_row(&self, hold: &Hold) {
        let Request { digest, tenant, tool, is_resumable, waits, .. } = &hold.request;
        let key = format!("{digest}.{tenant}.{}", random_name());
        let row = Row::Held { gateway: self.name.clone(), call: hold.call, is_resumable: *is_resumable };
        while hold.phase() == Phase::Awaited && !self.closing.is_cancelled() {
            let pause = if self.table.put(&key, &row, Some(REPEAT_TIME)).await.is_ok() { RENEWAL } else { RETRY };
            self.while_awaited(hold, pause).await;
        }
        if hold.phase() != Phase::Over {
            let counted = usize::from(hold.phase() == Phase::Abandoned);
            *self.abandoned.lock().entry(tenant.clone()).or_default() += counted;
            let stays = timeout(REPEAT_TIME, self.await_repeat(hold, &key, &row)).await.unwrap_or(false);
            self.abandoned.lock().retain(|of, count| {
                *count -= if of == tenant { counted } else { 0 };
                *count > 0
            });
            if stays {
                return;
            }
        } else if *waits && hold.since.elapsed() < PROMPT {
            self.prompt_tools.lock().insert(tool.clone());
        }
        // A row that is left behind only costs others a question, for as long as this gateway is there to answer.
        let _ = self.table.delete(&key).await;
    }

    /// Ends with the hold, or with the gateway. Tells whether the row is to stay.
    async fn await_repeat(&self, hold: &Hold, key: &str, row: &Row) -> bool {
        let is_unanswered = || matches!(hold.phase(), Phase::Awaited | Phase::Abandoned);
        while is_unanswered() && self.table.put(key, row, Some(REPEAT_TIME)).await.is_err() {
            tokio::time::sleep(RETRY).await;
        }
        tokio::select! {
            biased;
            _ = hold.until(|state| state.phase == Phase::Over) => false,
            () = self.closing.cancelled() => is_unanswered(),
            never = self.cancel_when_due(hold) => never,
        }
    }

    async fn cancel_when_due<T>(&self, hold: &Hold) -> T {
        if let Some(at) = hold.until(|state| state.cancel_at.is_some()).await.cancel_at {
            tokio::time::sleep_until(at.into()).await;
            let _ = self.journal.interrupt_if(hold.call, Interruption::Abandoned, None).await;
        }
        std::future::pending().await
    }
}
