//! Queueing a call, and deciding on one that waits for approval.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use toolfleet_partition::{self as partition, Answer, Append, Interest, Location, Request};
use toolfleet_protocol::{Call, CallError, Code, Decision, Envelope, Event, Events, Timestamp, lifecycle::State};

use super::{CALLER_PATIENCE, Entry, Follower, StoredCall, TenantKey, codec};
use crate::{
    Body, Error, Journal, Result,
    journal::Reply,
    nats::{BlobHome, blob_stream},
};

impl Journal {
    /// Makes the body of a call's arguments. Large ones are stored now.
    pub async fn arguments(&self, call: &Envelope, json: Bytes) -> Result<Body> {
        if self.bus.fits_inline(&json) {
            return Ok(Body::inline(json));
        }
        let key = self.keys.create(&call.tenant).await.map_err(Error::nothing_queued)?;
        Box::pin(self.store_body(&key, call, json, true)).await.map_err(Error::nothing_queued)
    }

    pub(crate) async fn store_body(
        &self,
        key: &TenantKey,
        call: &Envelope,
        bytes: Bytes,
        are_arguments: bool,
    ) -> Result<Body> {
        let (id, size) = (call.id, bytes.len() as u64);
        let request = Request::Reserve { id, tenant: key.id, bytes: size, for_arguments: are_arguments };
        if let Answer::NoRoom(limit) = self.ask(id, request, Some(CALLER_PATIENCE)).await?.answer {
            return Err(Error::Overloaded(limit));
        }
        self.bus
            .store_blob(bytes, BlobHome::of_call(&call.tenant, id, if are_arguments { "call" } else { "log" }))
            .await
    }

    /// Queues a call and follows it. If its id is taken, follows that call instead, unless it ended over `key_life` ago.
    ///
    /// Only [`Error::Unconfirmed`] leaves open whether the call was queued.
    pub async fn submit(
        &self,
        call: &Arc<Envelope>,
        arguments: &Body,
        interest: Interest,
        key_life: Duration,
    ) -> Result<Follower> {
        self.bus.require_streams()?;
        let key = self.keys.create(&call.tenant).await.map_err(Error::nothing_queued)?;
        let mut follower = Follower::new(self, key.clone(), call.clone(), interest);
        let (mut sent_at, mut checked_to, mut is_uncertain) = (Timestamp::now(), 0, false);
        let refusal = loop {
            let accept = codec::encode_accept(&key, call, arguments, sent_at)?;
            let request = Request::Accept { accept, interest, checked_to };
            if request.size() > self.bus.client.max_payload() / 3 {
                return Err(Error::Unsuitable("the call's options and labels are too large for NATS".into()));
            }
            let Reply { answer, was_resent } = match self.ask(call.id, request, Some(CALLER_PATIENCE)).await {
                Ok(reply) => reply,
                Err(error) => break error,
            };
            is_uncertain |= was_resent;
            match answer {
                Answer::Accepted { ahead } => {
                    follower.accepted(ahead, self.bus.partitions().await?);
                    return Ok(follower);
                }
                Answer::Found(location) => {
                    if let Location::Finished(pages) = &location {
                        checked_to = pages.iter().copied().fold(checked_to, u64::max);
                    }
                    // What was found may be this very call, and may have run.
                    let found = Box::pin(self.find(call.id)).await.map_err(|_| Error::Unconfirmed)?;
                    if let Some(earlier) = found.filter(|it| it.entry.sent_at == sent_at || is_live(it, key_life)) {
                        return Ok(Follower::new(self, key, Arc::new(earlier.entry.envelope), interest));
                    } else if is_uncertain && call.id.class() != toolfleet_protocol::Class::Keyed {
                        return Err(Error::Unconfirmed);
                    }
                }
                // A request that went out once cannot be a repeat, so it was only slow.
                Answer::TooOld { forgotten_until } if !is_uncertain => {
                    sent_at = Timestamp::now().max(forgotten_until + Duration::from_micros(1));
                }
                Answer::NoRoom(limit) => break Error::Overloaded(limit),
                Answer::TenantErased => {
                    self.keys.forget(key.id);
                    break Error::unavailable("the tenant has just been deleted");
                }
                answer => break Error::unexpected(&answer),
            }
        };
        Err(if is_uncertain { Error::Unconfirmed } else { refusal })
    }

    /// The call with the id of `call`, unless it ended over `key_life` ago.
    pub async fn find_live(&self, call: &Envelope, key_life: Duration) -> Result<Option<StoredCall>> {
        Ok(self.find(call.id).await?.filter(|found| is_live(found, key_life)))
    }

    /// Queues or ends a call that awaits approval, or gives [`Error::Conflict`] if something else came first.
    pub async fn decide(&self, entry: &Entry, decision: Decision) -> Result<()> {
        let (call, key, nonce) = (&entry.envelope, self.key_of(&entry.envelope).await?, fastrand::u64(1..));
        let reason = decision.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let error = CallError::new(Code::Denied, format!("an operator denied the call{reason}"));
        let denial = (!decision.approved).then(|| Call::failed(call, 0, error));
        let (at, mut events) = (decision.at, Events::of(&Event::Decided(decision)));
        let state = denial.as_ref().map(State::of_ending).unwrap_or_default();
        denial.into_iter().for_each(|denial| events.push(&Event::Finished(denial)));
        let events = codec::encode_events(&key, (call.id, &call.tool), &state, &Body::inline(events.into()));
        let record = partition::Record {
            id: call.id,
            place: 1,
            at,
            state,
            nonce,
            lease_seconds: 0,
            events,
            blob_bytes: 0,
            trail: None,
        };
        let request = Request::Append(Append { sent_at: entry.sent_at, record, is_decision: true });
        let Reply { answer, was_resent } = self.ask(call.id, request, Some(CALLER_PATIENCE)).await?;
        match answer {
            Answer::Done => {}
            Answer::Conflict if was_resent && self.is_own_record(call.id, 1, nonce).await? => {}
            Answer::NoRoom(limit) => return Err(Error::Overloaded(limit)),
            _ => return Err(Error::Conflict),
        }
        if state.error.is_some() {
            toolfleet_telemetry::call_ended(&call.tool, &call.tenant, call.accepted_at, state.error, false);
        }
        Ok(())
    }
}

impl BlobHome {
    pub(crate) fn of_call(tenant: &str, id: toolfleet_protocol::CallId, kind: &str) -> Self {
        let (stream, prefix) = blob_stream(id.class());
        Self { stream, subject: format!("{prefix}.{tenant}.{id}.{kind}"), ttl: None }
    }
}

fn is_live(call: &StoredCall, key_life: Duration) -> bool {
    call.head.ending.as_ref().is_none_or(|ending| ending.at.elapsed() <= key_life)
}
