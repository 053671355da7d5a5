//! One delivery of a call, from the queue to its ending.

mod arguments;
mod attempt;
mod credential;
mod journal;
mod pause;
mod upstream;
mod wait;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use toolfleet_bus::{Body, Dispatch, Entry, Pool};
use toolfleet_protocol::{
    Call, CallError, Code, Envelope, Event, Events, Json, Status, Timestamp, WaitReason, Waiting,
    lifecycle::{Interruption, Next, Policy, State},
};
use toolfleet_telemetry::Processing;

use self::{credential::Credential, journal::Journal};
use crate::{
    cache::{Hit, Lookup},
    held::{Hold, Stop},
    roster::Served,
    slots::{Slot, SlotUser},
    worker::Core,
};

/// How long a call stays in the queue after a worker that could not take it on.
const TRY_ELSEWHERE: Duration = Duration::from_millis(250);

/// Why a job ends without its tool's verdict.
enum Exit {
    Stopped(Stop),
    /// The call ends with this error, unrun.
    Refused(CallError),
    /// The call goes back to the queue for a while.
    Postponed(Duration),
}

struct Job<'a> {
    core: &'a Arc<Core>,
    hold: &'a Hold,
    envelope: &'a Envelope,
    arguments: &'a Body,
    journal: Journal<'a>,
    report: Processing<'a>,
    slot_user: SlotUser,
    slot: Option<Slot>,
    /// Whether the owner lets the first attempt start before its claim is stored.
    may_skip_claim: bool,
    /// The arguments, if this worker's version of the tool had to check them again.
    rechecked: Option<Json>,
    /// Whether the result is the one that the cache key stands for.
    may_cache: bool,
    /// Set for a tool that uses a connection.
    credential: Option<Box<Credential>>,
}

pub async fn run(core: Arc<Core>, dispatch: Dispatch, hold: Arc<Hold>) {
    let Ok(Some((Entry { envelope, arguments, .. }, writer))) =
        core.journal.open_call(&dispatch, core.settings.lease).await
    else {
        core.held.remove(hold.id);
        return core.journal.release(&dispatch, TRY_ELSEWHERE).await;
    };
    let (served, lane) = (core.roster.get(&envelope.tool), core.activities.lane(&envelope.tool, &envelope.tenant));
    let pool = served.as_ref().map_or(Pool::Tasks, |served| served.pool());
    let mut job = Job {
        core: &core,
        hold: &hold,
        envelope: &envelope,
        arguments: &arguments,
        journal: Journal::new(writer, core.journal.process(), &envelope, &hold, dispatch.state),
        report: Processing::new(&lane, &envelope),
        slot_user: SlotUser::new(&envelope.tool, &envelope.tenant, pool),
        slot: None,
        may_skip_claim: dispatch.may_skip_claim,
        rechecked: None,
        may_cache: true,
        credential: None,
    };
    let is_repeat = dispatch.is_repeat;
    drop(dispatch);
    let handed_back = match job.drive(served, is_repeat).await {
        Ok(()) => None,
        Err(exit) => Box::pin(job.leave(exit)).await,
    };
    // Forgotten first, or this worker would take the next delivery for a duplicate.
    core.held.remove(hold.id);
    if let Some(delay) = handed_back {
        Box::pin(job.journal.release(delay)).await;
    }
}

impl Job<'_> {
    /// Takes the call to its ending.
    async fn drive(&mut self, mut served: Option<Arc<Served>>, is_repeat: bool) -> Result<(), Exit> {
        self.may_start()?;
        self.slot = self.core.slots.try_take(self.slot_user);
        if self.slot.is_none() {
            Box::pin(self.wait_for_slot()).await?;
            served = self.core.roster.get(&self.envelope.tool);
        }
        let served = served.ok_or(Exit::Postponed(TRY_ELSEWHERE))?;
        self.report.delivered(&self.core.id, is_repeat);
        if served.version != self.envelope.version {
            Box::pin(self.recheck(&served)).await?;
        }
        if served.definition().connection.is_some()
            && let Some(missing) = Box::pin(self.find_connection(&served)).await?
        {
            let error = CallError::new(Code::NotConnected, missing.message);
            let call = Call::failed(self.envelope, self.journal.state.attempts, error);
            return self.finish(Call { data: missing.data, ..call }).await;
        }
        let Some(policy) = served.definition().cache else {
            let call = self.attempts(&served, None).await?;
            return self.finish(call).await;
        };
        if self.may_be_paused() {
            Box::pin(self.wait_for_resume()).await?;
        }
        let key = self.core.cache.key(self.envelope, &served, policy, self.connection_id(), &self.fingerprint().await?);
        let lookup = match self.core.cache.nearby(&key).filter(|_| !self.envelope.no_cache) {
            Some(hit) => Lookup::Hit(hit),
            None => Box::pin(self.look_up(key)).await?,
        };
        match lookup {
            Lookup::Hit(hit) => self.finish_from_cache(hit).await,
            Lookup::Miss(filler) => {
                let mut output = Events::default();
                let call = Box::pin(self.attempts(&served, Some(&mut output))).await?;
                let result = call.data.clone().filter(|_| call.successful && self.may_cache);
                // Cached only once it is the call's ending, so never by a worker that was fenced.
                self.finish(call).await?;
                if let Some(data) = result {
                    Box::pin(filler.fill(&data, &output, policy.ttl)).await;
                }
                Ok(())
            }
        }
    }

    /// Runs the tool until it succeeds or may not run again. `output` gets a copy of the last attempt's events.
    async fn attempts(&mut self, served: &Served, mut output: Option<&mut Events>) -> Result<Call, Exit> {
        let policy = self.policy(served);
        loop {
            let failure = match self.attempt(served, output.as_deref_mut()).await? {
                Ok(data) => return Ok(Call::succeeded(self.envelope, self.journal.state.attempts, data)),
                Err(failure) => failure,
            };
            let attempts = self.journal.state.attempts;
            match policy.after_failure(&failure, attempts, self.envelope.deadline.remaining(), fastrand::f64()) {
                Next::End(error) => {
                    return Ok(Call { data: failure.data, ..Call::failed(self.envelope, attempts, error) });
                }
                Next::RetryAfter(wait) => {
                    let until = Some(Timestamp::now() + wait);
                    self.journal.state.not_before = until;
                    let message =
                        CallError::new(Code::ToolFailed, format!("attempt {attempts} failed: {}", failure.message))
                            .message;
                    Box::pin(self.start_waiting(Waiting { reason: WaitReason::Retry, message, until })).await?;
                }
            }
        }
    }

    fn policy(&self, served: &Served) -> Policy {
        Policy { effect: self.envelope.effect, max_attempts: served.definition().attempts.get() }
    }

    fn must_stop(&self) -> Option<Stop> {
        let overdue =
            || (self.envelope.deadline <= Timestamp::now()).then_some(Stop::Interrupted(Interruption::Deadline));
        self.hold.stop_reason().or_else(overdue)
    }

    fn may_start(&self) -> Result<(), Exit> {
        let leaving = || self.core.draining.is_cancelled().then_some(Stop::Leaving);
        self.must_stop().or_else(leaving).map_or(Ok(()), |stop| Err(Exit::Stopped(stop)))
    }

    /// Checks a call that was accepted for another version of the tool than ours.
    async fn recheck(&mut self, served: &Served) -> Result<(), Exit> {
        if !served.is_listed() {
            return Err(Exit::Postponed(TRY_ELSEWHERE));
        }
        let changed = |how: String| {
            let message = format!("the tool changed while the call was queued, and it was not run: {how}");
            Exit::Refused(CallError::new(Code::ToolChanged, message))
        };
        self.check_approval()?;
        let (was, is) = (self.envelope.effect, served.definition().effect);
        if is > was {
            return Err(changed(format!("its effect went from `{was}` to `{is}`")));
        }
        let schema = served.schema().map_err(|why| changed(why.into()))?;
        self.rechecked = Some(schema.check(Some(self.arguments().await?)).map_err(|error| changed(error.message))?);
        Ok(())
    }

    /// Ends a call whose tool has come to need an approval that the call does not have, also while the call waited here.
    fn check_approval(&self) -> Result<(), Exit> {
        let newest = self.core.roster.get(&self.envelope.tool).filter(|newest| newest.version != self.envelope.version);
        let needs_one = |newest: Arc<Served>| newest.definition().approval.agents().matches(&self.envelope.agent.name);
        if !self.envelope.needs_approval() && newest.is_some_and(needs_one) {
            let message = "the tool has come to need an operator's approval since the call was queued: call it again";
            return Err(Exit::Refused(CallError::new(Code::ToolChanged, message).retryable(true)));
        }
        Ok(())
    }

    async fn arguments(&self) -> Result<Json, Exit> {
        if let Some(arguments) = &self.rechecked {
            return Ok(arguments.clone());
        }
        let lost = |why: String| Exit::Refused(CallError::new(Code::Expired, format!("the arguments are lost: {why}")));
        match self.core.bus.load(self.arguments).await {
            Ok(text) => arguments::parse(text).await.map_err(lost),
            Err(error) if error.may_pass() => Err(Exit::Postponed(TRY_ELSEWHERE)),
            Err(error) => Err(lost(error.to_string())),
        }
    }

    async fn fingerprint(&self) -> Result<String, Exit> {
        match &self.envelope.fingerprint {
            Some(fingerprint) if self.rechecked.is_none() => Ok(fingerprint.clone()),
            _ => Ok(self.arguments().await?.fingerprint()),
        }
    }

    async fn finish_from_cache(&mut self, hit: Hit) -> Result<(), Exit> {
        if self.journal.state.attempts > 0 {
            // It tells readers to drop what an earlier attempt streamed.
            self.journal.state.attempts += 1;
            self.journal.unsent.push(&Event::Started { attempt: self.journal.state.attempts });
        }
        self.journal.unsent.extend(hit.output());
        self.finish(Call { cached: true, ..Call::succeeded(self.envelope, self.journal.state.attempts, hit.data()) })
            .await
    }

    async fn finish(&mut self, call: Call) -> Result<(), Exit> {
        let (error, cached) = (call.error.as_ref().map(|error| error.code), call.cached);
        self.journal.finish(call).await?;
        self.report.ended(error, cached);
        self.slot = None;
        Ok(())
    }

    /// Settles a job that ends early. Gives a delay if the call is to go back to the queue.
    async fn leave(&mut self, exit: Exit) -> Option<Duration> {
        self.slot = None;
        let (effect, State { status, attempts, .. }) = (self.envelope.effect, self.journal.state);
        let running = status == Status::Running;
        let error = match exit {
            Exit::Postponed(delay) => return Some(delay),
            Exit::Refused(error) => error,
            Exit::Stopped(Stop::Interrupted(why)) => why.ending(status, effect),
            Exit::Stopped(Stop::Leaving) => match Policy::after_shutdown(effect).filter(|_| running) {
                Some(error) => error,
                None => return Some(Duration::ZERO),
            },
            // Should the call still be ours, the owner takes an attempt that we drop for lost.
            Exit::Stopped(Stop::Fenced) => {
                return (!running && self.hold.claimed.load(Relaxed)).then_some(Duration::ZERO);
            }
        };
        if let Err(Exit::Stopped(Stop::Interrupted(why))) =
            self.finish(Call::failed(self.envelope, attempts, error)).await
        {
            // This one is short enough for a full store.
            let _ = self.finish(Call::failed(self.envelope, attempts, why.ending(status, effect))).await;
        }
        None
    }
}
