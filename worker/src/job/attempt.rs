//! One run of the tool, with its output streaming to the log.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use tokio_util::task::AbortOnDropHandle;
use toolfleet_protocol::{
    Code, Event, Events, Failure, FailureKind, FileReference, Json, Status, Timestamp, lifecycle::Interruption,
};

use super::{Exit, Job, TRY_ELSEWHERE};
use crate::{
    Context, Run, Storage,
    files::{Scratch, give_files, keep_files},
    held::Stop,
    limits::Permit,
    roster::Served,
};

/// A call older than this may have been cancelled in the queue, which only a claim finds out.
const FRESH_FOR: Duration = Duration::from_millis(100);
/// How long `started` waits for output or an ending to share its append with.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(5);
/// How long a suspect has the worker's last attempts to itself.
const SUSPECT_ALONE: Duration = Duration::from_secs(1);

impl Job<'_> {
    /// Gives the tool's verdict. `transcript` gets a copy of its output.
    pub(super) async fn attempt(
        &mut self,
        served: &Served,
        transcript: Option<&mut Events>,
    ) -> Result<Result<Json, Failure>, Exit> {
        let policy = self.policy(served);
        let attempt = self.journal.state.attempts + 1;
        let mut permit = self.wait_for_turn(served).await?;
        self.check_approval()?;
        let connected = if self.credential.is_some() { Box::pin(self.connect(served)).await? } else { Ok(None) };
        let connection = match connected {
            Ok(connection) => connection,
            Err(failure) => {
                self.journal.state.attempts = attempt;
                return Ok(Err(failure));
            }
        };
        let (arguments, _copies) = self.arguments_with_files(served).await?;
        let _alone = if self.journal.state.lost_a_worker && attempt >= policy.max_attempts {
            Some(Box::pin(self.go_alone()).await?)
        } else {
            None
        };
        if let Some(permit) = &permit {
            permit.due().await;
        }
        self.may_start()?;

        let is_fresh =
            self.may_skip_claim && self.journal.is_empty() && self.envelope.accepted_at.elapsed() < FRESH_FOR;
        (self.journal.state.status, self.journal.state.attempts) = (Status::Running, attempt);
        self.journal.unsent.push(&Event::Started { attempt });
        if !(is_fresh && policy.may_start_unannounced()) {
            Box::pin(self.claim(permit.as_mut())).await?;
        }

        let trace = self.report.starts(attempt, &arguments);
        let run =
            Run::new(&*served.tool, Context { trace, connection, ..self.context(served) }, self.core.roster.secrets());
        run.output().may_echo(&arguments);
        let outcome = match self.run_tool(served, arguments, &run, transcript).await? {
            Ok(data) => keep_files(&self.core.bus, self.envelope, &run, data).await,
            failed => failed,
        };
        self.report.ran(&outcome);
        self.may_cache &= !run.is_personal();
        // Before the permit is dropped, so that the next call already sees a pause.
        self.report_to_upstreams(served, outcome.as_ref().err(), &run).await;
        Ok(outcome.map_err(|failure| match failure.kind {
            FailureKind::NotConnected => self.after_rejection(served, failure, attempt < policy.max_attempts),
            _ => failure,
        }))
    }

    /// Also gives the files' copies on disk, which last until they are dropped.
    async fn arguments_with_files(&mut self, served: &Served) -> Result<(Json, Vec<Scratch>), Exit> {
        let arguments = self.arguments().await?;
        let references = FileReference::all_in(&arguments).map_err(Exit::Refused)?;
        if references.is_empty() {
            return Ok((arguments, Vec::new()));
        }
        // A cached result would outlive the files.
        self.may_cache = false;
        let given = Box::pin(give_files(&self.core.bus, self.envelope, served, &arguments, references)).await;
        given.map_err(|error| match error.code {
            Code::Unavailable => Exit::Postponed(TRY_ELSEWHERE),
            _ => Exit::Refused(error),
        })
    }

    /// Puts `started` in the log. Of all who try for one attempt, one succeeds.
    async fn claim(&mut self, permit: Option<&mut Permit>) -> Result<(), Exit> {
        self.journal.append().await?;
        let renewed = match permit {
            // Calls that a slow disk held up would reach the upstream in a bunch.
            Some(permit) => self
                .until_stopped(self.core.limiter.renew_if_stale(permit, self.envelope))
                .await
                .and_then(|renewed| renewed.then_some(()).ok_or(Exit::Postponed(Duration::ZERO))),
            None => Ok(()),
        };
        // An outage may have held the claim up until after the deadline.
        let stopped = renewed.err().or_else(|| self.must_stop().map(Exit::Stopped));
        if stopped.is_some() {
            self.journal.state.status = Status::Queued;
        }
        stopped.map_or(Ok(()), Err)
    }

    async fn go_alone(&self) -> Result<AbortOnDropHandle<()>, Exit> {
        let turn = self.until_stopped(self.core.suspects.clone().lock_owned()).await?;
        Ok(AbortOnDropHandle::new(tokio::spawn(tokio::time::sleep(SUSPECT_ALONE).map(|()| drop(turn)))))
    }

    fn context(&self, served: &Served) -> Context {
        let envelope = self.envelope;
        let fields = |options: &Json| options.parse_as::<BTreeMap<String, Json>>().unwrap_or_default();
        let over_defaults = |set: &Json| {
            Json::of(&fields(&served.default_options).into_iter().chain(fields(set)).collect::<BTreeMap<_, _>>())
        };
        Context {
            call_id: envelope.id,
            // A caller's key gives the same id again once the first call has expired.
            idempotency_key: format!("{}-{:x}", envelope.id, envelope.accepted_at.micros()),
            attempt: self.journal.state.attempts,
            tenant: envelope.tenant.clone(),
            agent: envelope.agent.clone(),
            user_id: envelope.user_id.clone(),
            session_id: envelope.session_id.clone(),
            options: envelope.options.as_ref().map_or_else(|| served.default_options.clone(), over_defaults),
            connection: None,
            trace: None,
            deadline: envelope.deadline.min(Timestamp::now() + served.definition().timeout),
            storage: Storage::on(self.core.bus.clone()),
        }
    }

    async fn run_tool(
        &mut self,
        served: &Served,
        arguments: Json,
        run: &Run,
        mut transcript: Option<&mut Events>,
    ) -> Result<Result<Json, Failure>, Exit> {
        let (core, hold, deadline) = (self.core, self.hold, self.envelope.deadline);
        let work = async {
            let _over = run.stop_on_drop();
            let tool = AssertUnwindSafe(async { served.tool.run(arguments, run.clone()).await }).catch_unwind();
            let ends_at = run.context().deadline;
            tokio::select! {
                biased;
                result = tool => Ok(result.unwrap_or_else(|_| Err(Failure::failed("the tool panicked")))),
                stop = hold.stopped() => Err(stop),
                () = core.out_of_grace.cancelled() => Err(Stop::Leaving),
                () = async { tokio::time::sleep(ends_at.remaining()).await } => match ends_at < deadline {
                    true => Ok(Err(timed_out(served.definition().timeout))),
                    false => Err(Stop::Interrupted(Interruption::Deadline)),
                },
            }
        };
        transcript.iter_mut().for_each(|transcript| **transcript = Events::default());
        let mut gather = |unsent: &mut Events| {
            let events = run.output().take();
            transcript.iter_mut().for_each(|transcript| transcript.extend(events.as_bytes()));
            unsent.extend(events.as_bytes());
        };
        // Runs beside the tool. An append is never cut short, or we would not know where the log stands.
        let stream = async {
            while !run.is_cancelled() {
                tokio::select! {
                    biased;
                    () = run.cancelled() => break,
                    () = run.output().ready() => {}
                    () = tokio::time::sleep(ANNOUNCE_AFTER), if !self.journal.unsent.is_empty() => {}
                }
                gather(&mut self.journal.unsent);
                Box::pin(self.journal.append()).await.inspect_err(|_| hold.stop(Stop::Fenced))?;
            }
            Ok(())
        };
        let (result, streamed): (_, Result<(), Exit>) = futures::join!(work, stream);
        streamed?;
        let (stop, result) = (result.as_ref().err().copied(), result.unwrap_or_else(|_| Ok(Json::null())));
        let result = run.output().close(result);
        gather(&mut self.journal.unsent);
        stop.map_or(Ok(result), |stop| Err(Exit::Stopped(stop)))
    }
}

fn timed_out(timeout: Duration) -> Failure {
    let message = format!("the tool did not finish within its timeout of {}", humantime::format_duration(timeout));
    Failure::new(FailureKind::TimedOut, message)
}
