//! Waiting for a call's outcome on behalf of a caller.

use std::{sync::Arc, time::Duration};

use toolfleet_bus::{AcceptedCall, Error, Follower, Interest, Journal, StoredBody, Submitter};
use toolfleet_protocol::{CallError, CallId, Class, Envelope, Timestamp};
use toolfleet_telemetry::RequestReport;

use super::{
    call_json::CallJson,
    disconnect::{QuickCallReaders, ReaderGuard},
    link_mask::LinkMask,
    read::CallReader,
    submission::ResponseMode,
    unanswered::{Receipt, TrackedWrite, UnansweredWrites},
};
use crate::service::{
    access::{Access, Caller, KeyRef},
    refusal::Refusal,
};

/// How often a quick call that NATS lost is sent again.
const RESENDS: usize = 3;

/// One caller's wait for a call. Dropping it before the outcome is a disconnect, which cancels a quick call.
pub struct CallWatch {
    pub(super) watcher: Arc<Watcher>,
    pub(super) follower: Follower,
    pub(super) reader_guard: Option<ReaderGuard>,
    /// Set for a quick call that only this caller knows of.
    arguments_to_resend: Option<StoredBody>,
    /// The caller's key. The watch ends when that becomes invalid.
    pub(super) key_ref: Option<KeyRef>,
    pub(super) mask: LinkMask,
    pub(super) request: RequestReport,
    /// For a keyless write, until its caller has the answer.
    pub(super) receipt: Option<Receipt>,
    has_joined: bool,
    /// Whether the caller is the agent that made the call.
    is_own: bool,
}

/// Attaches callers to calls.
pub struct Watcher {
    pub(super) access: Arc<Access>,
    pub(super) reader: Arc<CallReader>,
    pub(super) unanswered: Arc<UnansweredWrites>,
    pub(super) journal: Journal,
    pub(super) quick_readers: Arc<QuickCallReaders>,
}

impl Watcher {
    pub async fn watch(self: &Arc<Self>, caller: &Caller, id: &str) -> Result<CallWatch, CallError> {
        Ok(self.attach(self.reader.find(caller, id).await?.entry).await?.for_caller(caller, Default::default()))
    }

    pub(super) async fn attach(self: &Arc<Self>, entry: AcceptedCall) -> Result<CallWatch, CallError> {
        Ok(CallWatch::new(
            self,
            Follower::start(&self.journal, Arc::new(entry.envelope), Interest::None).await?,
            ResponseMode::Stream,
        ))
    }

    /// The answer to a caller whose key became invalid while it waited. The call continues.
    async fn refusal_for_invalid_key(&self, call: &Envelope, why: CallError) -> Refusal {
        let head = tokio::time::timeout(Duration::from_secs(1), self.journal.head(call)).await;
        Refusal::cut_short(call, head.ok().and_then(Result::ok).map_or(0, |head| head.state.attempts), why)
    }
}

impl CallWatch {
    pub(super) fn new(watcher: &Arc<Watcher>, follower: Follower, mode: ResponseMode) -> Self {
        let envelope = follower.envelope();
        let reader_guard = (envelope.id.class() == Class::Quick)
            .then(|| ReaderGuard::new(&watcher.quick_readers, envelope.clone(), mode));
        Self {
            watcher: watcher.clone(),
            follower,
            reader_guard,
            arguments_to_resend: None,
            key_ref: None,
            mask: LinkMask::default(),
            request: RequestReport::default(),
            receipt: None,
            has_joined: false,
            is_own: false,
        }
    }

    pub(super) fn for_caller(self, caller: &Caller, request: RequestReport) -> Self {
        Self {
            key_ref: caller.key_ref.clone(),
            is_own: caller.agent.name == self.envelope().agent.name,
            mask: LinkMask::of(caller),
            request: request.accepted(self.envelope()),
            ..self
        }
    }

    pub(super) fn joined(self, receipt: Receipt) -> Self {
        Self { receipt: Some(receipt), has_joined: true, ..self }
    }

    /// Whether the request repeated an unanswered write, and got that call.
    pub fn has_joined(&self) -> bool {
        self.has_joined
    }

    /// Set for a keyless write. It stays tracked after this watch if the answer is not delivered.
    pub fn tracked_write(&self) -> Option<Arc<TrackedWrite>> {
        self.receipt.as_ref().map(Receipt::tracked_write)
    }

    /// Leaves it to the caller to say when the answer is delivered.
    pub(crate) fn take_receipt(&mut self) -> Option<Receipt> {
        self.is_own = false;
        self.receipt.take()
    }

    /// From here on, an identical write is a new one.
    pub(super) async fn outcome_delivered(&mut self) {
        match &self.receipt {
            Some(receipt) => receipt.deliver(),
            None if self.is_own => self.watcher.unanswered.note_answered(self.follower.envelope()).await,
            None => {}
        }
    }

    pub(super) fn resend_if_lost(&mut self, arguments: StoredBody) {
        self.arguments_to_resend = Some(arguments);
    }

    pub fn envelope(&self) -> &Arc<Envelope> {
        self.follower.envelope()
    }

    /// Waits for the call to finish.
    pub async fn outcome(&mut self) -> Result<CallJson, Refusal> {
        loop {
            if let Some(outcome) = self.outcome_or_question().await {
                return outcome;
            }
        }
    }

    /// The same, but gives `None` from time to time while the tool waits for an answer, and at once when it begins to.
    pub async fn outcome_or_question(&mut self) -> Option<Result<CallJson, Refusal>> {
        let invalidated = self.watcher.access.clone().key_invalidated(self.key_ref.clone());
        let outcome = tokio::select! {
            biased;
            outcome = self.await_outcome() => outcome.transpose()?,
            why = invalidated => {
                return Some(Err(Box::pin(self.watcher.refusal_for_invalid_key(self.envelope(), why)).await));
            }
        };
        self.set_cancels_on_drop(false);
        let outcome = async { self.mask.call(outcome?).await }.await;
        let mut call = match outcome {
            Ok(call) => call,
            Err(error) => return Some(Err(Refusal::of_unknown_outcome(self.envelope(), error))),
        };
        call.receipt = self.receipt.take_if(|_| call.budget().is_some());
        if call.receipt.is_none() {
            self.outcome_delivered().await;
        }
        Some(Ok(call))
    }

    /// A caller that leaves in order to ask its user has not disconnected.
    pub fn set_cancels_on_drop(&mut self, cancels: bool) {
        self.reader_guard.iter_mut().for_each(|guard| guard.is_armed = cancels);
    }

    /// Takes over from the request that was answered with a question, so that a repeat joins the write until this one is answered.
    pub async fn continue_request(&mut self) -> Result<(), CallError> {
        self.receipt = self.watcher.unanswered.next_round(self.follower.envelope()).await?;
        self.set_cancels_on_drop(true);
        Ok(())
    }

    /// The finished call, or its current state once its tool asks a question or `timeout` has passed.
    pub async fn outcome_within(&mut self, timeout: Duration) -> Result<CallJson, Refusal> {
        if let Ok(Some(outcome)) = tokio::time::timeout(timeout, self.outcome_or_question()).await {
            return outcome;
        }
        self.receipt.iter().for_each(Receipt::deliver);
        // The call was accepted, so even if its state cannot be read, the answer must not look like a refusal.
        let queued = || CallJson::unfinished(self.envelope(), &Default::default());
        let current = async { self.mask.call(self.watcher.reader.current(self.envelope()).await.ok()?).await.ok() };
        Ok(Box::pin(current).await.unwrap_or_else(queued))
    }

    /// The call without waiting: as it was accepted or, if it already existed, in its current state.
    pub async fn snapshot(&self) -> Result<CallJson, Refusal> {
        let call = match self.follower.is_new() {
            true => CallJson::unfinished(self.envelope(), &Default::default()),
            // It may be this very request's call, if that had to be sent to its owner twice.
            false => {
                let call = self.watcher.reader.current(self.envelope()).await;
                call.map_err(|why| Refusal::cut_short(self.envelope(), 0, why))?
            }
        };
        self.receipt.iter().for_each(Receipt::deliver);
        Ok(call)
    }

    async fn await_outcome(&mut self) -> Result<Option<CallJson>, Error> {
        let mut resends = 0;
        loop {
            let outcome = match self.follower.outcome().await {
                Ok(None) => return Ok(None),
                Ok(Some(record)) => {
                    self.request.answered(record.state.error);
                    self.watcher.reader.finished(self.follower.envelope(), &record).await
                }
                Err(error) => Err(error),
            };
            match (outcome, &self.arguments_to_resend) {
                (Err(Error::Gone), Some(arguments)) if resends < RESENDS => {
                    Box::pin(self.resend(arguments.clone())).await?
                }
                (outcome, _) => return outcome.map(Some),
            }
            resends += 1;
        }
    }

    /// Under a new id, since a worker may still have the call that was lost.
    async fn resend(&mut self, arguments: StoredBody) -> Result<(), Error> {
        let id = CallId::fresh(Class::Quick, Timestamp::now());
        let call = Arc::new(Envelope { id, ..(**self.envelope()).clone() });
        self.follower =
            Submitter::new(&self.watcher.journal).submit(&call, &arguments, Interest::Outcome, Duration::MAX).await?;
        self.reader_guard = Some(ReaderGuard::new(&self.watcher.quick_readers, call, ResponseMode::Wait));
        Ok(())
    }
}
