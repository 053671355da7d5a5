//! Calls that wait for an operator.
//!
//! Such a call begins with a `held` message, in a lane of its own that no worker pulls from. That keeps the sweeper
//! off it, and the sweeper acknowledges it only once the call has ended. Approving appends the ordinary queue entry
//! and denying appends the ending, each only if `held` is still the last message: of a decision, a cancellation and the
//! deadline, one wins.

use toolfleet_protocol::{Approved, Call, CallError, Code, Decision, Envelope, Event, Events, lifecycle::State};

use super::{CallSubjects, Entry, Record};
use crate::{Body, Bus, Error, Result, nats::Stored};

impl Bus {
    pub async fn awaits_decision(&self, call: &Envelope) -> Result<bool> {
        let subjects = CallSubjects::of(call);
        let last = self.last(&subjects.stream(), &subjects.everything()).await?;
        Ok(last.is_some_and(|last| last.subject == subjects.held()))
    }

    /// Queues or ends a held call, or gives [`Error::Conflict`] if something else came first.
    pub async fn decide(&self, held: &Entry, decision: Decision) -> Result<()> {
        let Entry { sequence, envelope, arguments } = held;
        if !envelope.is_held() {
            return Err(Error::Conflict);
        } else if decision.approved {
            let approved = Some(Box::new(Approved { after: *sequence, decision }));
            return self.accept(&Envelope { approved, ..envelope.clone() }, arguments).await.map(drop);
        }
        let reason = decision.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let call =
            Call::failed(envelope, 0, CallError::new(Code::Denied, format!("an operator denied the call{reason}")));
        self.finish(envelope, *sequence, Events::of(&Event::Decided(decision)), call).await.map(drop)
    }
}

impl Record {
    /// To a reader of the log, the queue entry of an approved call is the record of that decision.
    pub(super) fn of_approval(stored: &Stored) -> Result<Self> {
        let Approved { after, decision } =
            *Entry::read(stored.sequence, &stored.payload)?.envelope.approved.ok_or(Error::Gone)?;
        let (at, events) = (decision.at, Body::inline(Events::of(&Event::Decided(decision)).into()));
        Ok(Self { sequence: stored.sequence, after, at, state: State::default(), events })
    }
}
