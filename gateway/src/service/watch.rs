//! A caller's hold on a call, until it has the ending or hangs up.

use std::{sync::Arc, time::Duration};

use toolfleet_bus::{Body, Entry, Error, Follower, Lane};
use toolfleet_protocol::{Call, CallError, CallId, Class, Envelope, Timestamp};
use toolfleet_telemetry::Request;

use super::{CallJson, Caller, Mode, Refusal, Service, caller::Pass, hang_up::Reader, link_mask::LinkMask};

/// How often a quick call that NATS lost is sent again.
const RESENDS: usize = 3;

/// Dropping this before the ending is a hang-up, which cancels a quick call.
pub struct Watch {
    pub(super) service: Arc<Service>,
    pub(super) follower: Follower,
    /// Known for every call but an offered one, which is only ever waited for.
    pub(super) entry_sequence: u64,
    pub(super) reader: Option<Reader>,
    offered_arguments: Option<Body>,
    /// The key that the caller came with. The watch ends when that does.
    pub(super) pass: Option<Pass>,
    pub(super) mask: LinkMask,
    pub(super) request: Request,
}

impl Service {
    pub(super) async fn watch_entry(self: &Arc<Self>, entry: Entry) -> Result<Watch, CallError> {
        let mut watch = Watch::new(self, self.live.follow(Arc::new(entry.envelope)).await?, Mode::Stream);
        watch.accepted_at(entry.sequence);
        Ok(watch)
    }
}

impl Watch {
    pub(super) fn new(service: &Arc<Service>, follower: Follower, mode: Mode) -> Self {
        let envelope = follower.envelope();
        let reader = (envelope.id.class() == Class::Quick).then(|| Reader::new(service, envelope.clone(), mode));
        Self {
            service: service.clone(),
            follower,
            entry_sequence: 0,
            reader,
            offered_arguments: None,
            pass: None,
            mask: LinkMask::default(),
            request: Request::default(),
        }
    }

    pub(super) fn kept_by(self, caller: &Caller, request: Request) -> Self {
        Self {
            pass: caller.pass.clone(),
            mask: LinkMask::of(caller),
            request: request.accepted(self.envelope()),
            ..self
        }
    }

    pub(super) fn accepted_at(&mut self, sequence: u64) {
        self.entry_sequence = sequence;
    }

    pub(super) fn resend_if_lost(&mut self, arguments: Body) {
        self.offered_arguments = Some(arguments);
    }

    pub(super) fn is_for(&self, envelope: &Arc<Envelope>) -> bool {
        Arc::ptr_eq(self.envelope(), envelope)
    }

    pub fn envelope(&self) -> &Arc<Envelope> {
        self.follower.envelope()
    }

    /// Waits for the call to finish.
    pub async fn ending(&mut self) -> Result<CallJson, Refusal> {
        let lapsed = self.service.clone().pass_lapses(self.pass.clone());
        let ending = tokio::select! {
            biased;
            ending = self.await_ending() => ending,
            why = lapsed => return Err(Refusal(Box::new(Call::failed(self.envelope(), 0, why)))),
        };
        self.reader.iter_mut().for_each(Reader::saw_the_end);
        ending.map(|call| self.mask.call(call)).map_err(|error| Refusal::of_unknown_fate(self.envelope(), error))
    }

    /// The call once it has finished, or as it stands after `patience`.
    pub async fn within(&mut self, patience: Duration) -> Result<CallJson, Refusal> {
        if let Ok(ending) = tokio::time::timeout(patience, self.ending()).await {
            return ending;
        }
        // The call was accepted, so a caller that could not be told more must still not take it for refused.
        let queued = || CallJson::unfinished(self.envelope(), &Default::default());
        Ok(Box::pin(self.service.as_it_stands(self.envelope()))
            .await
            .map_or_else(|_| queued(), |call| self.mask.call(call)))
    }

    /// The call as it was accepted or, if it was there before, as it stands.
    pub async fn at_once(&self) -> Result<CallJson, Refusal> {
        if self.follower.is_new() {
            return Ok(CallJson::unfinished(self.envelope(), &Default::default()));
        }
        Ok(self.service.as_it_stands(self.envelope()).await?)
    }

    async fn await_ending(&mut self) -> Result<CallJson, Error> {
        let mut resends = 0;
        loop {
            let ending = match self.follower.ending().await {
                Ok(record) => {
                    self.request.answered(record.state.error);
                    self.service.finished(&record).await
                }
                Err(error) => Err(error),
            };
            match (ending, self.offered_arguments.clone()) {
                (Err(Error::Gone), Some(arguments)) if resends < RESENDS => Box::pin(self.resend(arguments)).await?,
                (ending, _) => return ending,
            }
            resends += 1;
        }
    }

    async fn resend(&mut self, arguments: Body) -> Result<(), Error> {
        let (service, lost) = (self.service.clone(), self.envelope().clone());
        let (bus, lane) = (&service.bus, Lane::of(&lost));
        bus.open_lane(&lane).await?;
        if bus.connected_since().is_none_or(|at| at.elapsed() < lost.accepted_at.elapsed()) {
            // What went into an earlier connection may yet turn up, or be with a worker. Nobody else knows its id.
            let id = CallId::fresh(Class::Quick, lost.id.shard(), service.live.route(), Timestamp::now());
            self.follower = service.live.expect(Arc::new(Envelope { id, ..(*lost).clone() })).await?;
            self.reader = Some(Reader::new(&service, self.envelope().clone(), Mode::Wait));
        }
        match bus.accept(self.envelope(), &arguments).await {
            Ok(_) | Err(Error::Conflict) => self.service.doorbell.ring(lane).await,
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
