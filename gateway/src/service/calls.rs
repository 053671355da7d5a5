//! Reading and cancelling one call.

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use toolfleet_bus::{Entry, Error, Head, Record};
use toolfleet_protocol::{
    Call, CallError, Code, Envelope, EventLine, Json,
    lifecycle::{Interruption, State},
};

use super::{CallSummary, Caller, Reruns, Service, Watch, link_mask::LinkMask};

/// A [`Call`] as JSON text, which a front can send on as it is.
#[derive(Debug, Clone)]
pub struct CallJson {
    pub text: Bytes,
    pub finished: bool,
}

impl CallJson {
    pub(super) fn unfinished(envelope: &Envelope, state: &State) -> Self {
        let call = Call::unfinished(envelope, state.status, state.attempts);
        Self { text: serde_json::to_vec(&call).expect("a call is JSON").into(), finished: false }
    }

    pub fn parse(&self) -> Result<Call, CallError> {
        Ok(serde_json::from_slice(&self.text).map_err(Error::from)?)
    }
}

/// A call with all that is known of it.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct CallDetails {
    #[serde(flatten)]
    pub summary: CallSummary,
    pub arguments: Json,
    /// Set if an operator has run the call again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reruns: Option<Reruns>,
}

impl Service {
    pub async fn call(&self, caller: &Caller, id: &str) -> Result<CallJson, CallError> {
        let envelope = self.find(caller, id).await?.envelope;
        let call = self.as_it_stands(&envelope).await?;
        if call.finished && caller.agent.name == envelope.agent.name {
            self.note_answered(&envelope).await;
        }
        Ok(LinkMask::of(caller).call(call))
    }

    pub async fn details(&self, caller: &Caller, id: &str) -> Result<CallDetails, CallError> {
        let entry = self.find(caller, id).await?;
        let head = self.bus.settled_head(&entry.envelope).await?;
        let mask = LinkMask::of(caller);
        let call = mask.call(self.call_at(&entry.envelope, &head).await?).parse()?;
        let arguments = mask.json(self.arguments(&entry).await?);
        let summary = CallSummary::new(entry.envelope, &head, call);
        Ok(CallDetails { arguments, reruns: self.reruns(&summary).await?, summary })
    }

    pub async fn watch(self: &Arc<Self>, caller: &Caller, id: &str) -> Result<Watch, CallError> {
        Ok(self.watch_entry(self.find(caller, id).await?).await?.kept_by(caller, Default::default()))
    }

    /// Gives the call's ending, which is not a cancellation if the call had ended before.
    pub async fn cancel(&self, caller: &Caller, id: &str) -> Result<CallJson, CallError> {
        caller.require_writer()?;
        let envelope = self.find(caller, id).await?.envelope;
        let ending = self.bus.interrupt(&envelope, Interruption::Cancelled).await?;
        if caller.agent.name == envelope.agent.name {
            self.note_answered(&envelope).await;
        }
        Ok(self.finished(&ending).await?)
    }

    /// Another's call looks the same as one that does not exist.
    pub(super) async fn find(&self, caller: &Caller, id: &str) -> Result<Entry, CallError> {
        let entry = match id.parse() {
            Ok(id) => self.bus.entry(id, caller.reach()).await?,
            Err(_) => None,
        };
        let missing = || CallError::new(Code::NotFound, "there is no such call, or it is no longer kept");
        entry.filter(|entry| caller.may_see(&entry.envelope)).ok_or_else(missing)
    }

    pub(super) async fn arguments(&self, entry: &Entry) -> Result<Json, Error> {
        Ok(serde_json::from_slice(&self.bus.load(&entry.arguments).await?)?)
    }

    pub(super) async fn as_it_stands(&self, envelope: &Envelope) -> Result<CallJson, CallError> {
        Ok(self.call_at(envelope, &self.bus.settled_head(envelope).await?).await?)
    }

    pub(super) async fn call_at(&self, envelope: &Envelope, head: &Head) -> Result<CallJson, Error> {
        match head.ending() {
            Some(ending) => self.finished(ending).await,
            None => Ok(CallJson::unfinished(envelope, &head.state())),
        }
    }

    pub(super) async fn finished(&self, ending: &Record) -> Result<CallJson, Error> {
        let last = EventLine::split(self.bus.load(&ending.events).await?).last();
        let text = last
            .and_then(|line| line.finished_call())
            .ok_or_else(|| Error::Unreadable("an ending has no call".into()))?;
        Ok(CallJson { text, finished: true })
    }
}
