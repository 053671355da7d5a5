//! One host process, and the calls that it is running.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::prelude::*;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{
    process::ChildStdout,
    sync::{Notify, Semaphore, oneshot},
    time::{Instant, sleep, timeout},
};
use toolfleet_protocol::{Failure, Json};
use toolfleet_worker::Run;

use super::{
    language::Launcher,
    wire::{self, Failed, Load, Loaded, Said},
};
use crate::resident::{Child, Line, Lines, Resident};

const LOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a cancelled call may go on. Then new calls go to a new host, and this one ends with its last other call.
const GRACE: Duration = Duration::from_secs(1);
/// A host that does not even hear a cancellation for this long will not finish its other calls either.
const HUNG: Duration = Duration::from_secs(10);
const CHECK_EVERY: Duration = Duration::from_millis(100);

pub struct Host {
    shared: Arc<Shared>,
    pub started_at: SystemTime,
}

struct Shared {
    child: Arc<Child>,
    calls: Mutex<Calls>,
    cancelled: Notify,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    wanted: HashMap<u64, Wanted>,
    cancelled: HashMap<u64, Cancelled>,
    is_retired: bool,
    has_ended: bool,
}

struct Wanted {
    run: Run,
    /// `None` once the call has failed while its work goes on.
    answer: Option<oneshot::Sender<Result<Json, Failure>>>,
}

struct Cancelled {
    at: Instant,
    was_heard: bool,
    /// The newest call at that moment. A host that has not heard the cancellation has not started a later one.
    last_id: u64,
}

impl Host {
    pub async fn start(launcher: &Launcher, load: &Load) -> Result<(Self, Loaded), String> {
        let (log, started_at) = (launcher.log(), SystemTime::now());
        let name = log.name.clone();
        let cannot_start = |error| format!("cannot start {name}: {error}");
        let (mut command, _program) = launcher.command().map_err(cannot_start)?;
        let (child, mut lines) = Child::spawn(&mut command, log).map_err(cannot_start)?;
        let shared = Arc::new(Shared { child: child.clone(), calls: Mutex::default(), cancelled: Notify::new() });
        let host = Self { shared: shared.clone(), started_at };

        child.send(|line| load.write(line));
        let loaded = match timeout(LOAD_TIMEOUT, child.receive(&mut lines)).await {
            Ok(Some(Line::Whole(line))) => read(Said::parse(&line).map_or(&[], |said| said.value))
                .map_err(|failure| format!("{name} cannot describe its tools: {}", failure.message)),
            Ok(Some(Line::TooLong(_))) => Err("the toolkit's code is too large to load".into()),
            Ok(None) => Err(format!("{} while loading", child.ending().unwrap_or(name))),
            Err(_) => Err(format!("loading took more than {LOAD_TIMEOUT:?}")),
        };
        let loaded = loaded.map_err(|message| child.log.with_last_lines(&message))?;
        let retirements = launcher.retirements.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = shared.listen(lines) => {}
                () = shared.enforce_cancellations(&retirements) => {}
            }
            *shared.calls.lock() = Calls { has_ended: true, ..Calls::default() };
        });
        Ok((host, loaded))
    }

    pub async fn call(&self, name: &Json, arguments: &Json, run: &Run) -> Result<Json, Failure> {
        let Shared { child, calls, .. } = &*self.shared;
        let (answer, answered) = oneshot::channel();
        child.log.hide_token_of(run.context());
        let sent = {
            let mut calls = calls.lock();
            calls.last_id += 1;
            let (id, wanted) = (calls.last_id, Wanted { run: run.clone(), answer: Some(answer) });
            (!calls.has_ended).then(|| {
                calls.wanted.insert(id, wanted);
                (id, child.send(|line| wire::write_call(line, id, name, run.context(), arguments)))
            })
        };
        let Some((id, position)) = sent else { return Err(child.failure_at(u64::MAX).await) };
        let _cancel = CancelOnDrop(&self.shared, id);
        match answered.await {
            Ok(outcome) => outcome,
            Err(_) => Err(child.failure_at(position).await),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.shared.calls.lock().has_ended
    }
}

impl Resident for Host {
    fn takes_calls(&self) -> bool {
        self.shared.child.is_running() && !self.shared.calls.lock().is_retired
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if !self.shared.calls.lock().cancelled.is_empty() {
            self.shared.child.kill("a cancelled call did not stop");
        }
        self.shared.child.close();
    }
}

struct CancelOnDrop<'a>(&'a Shared, u64);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let Self(shared, id) = *self;
        let mut calls = shared.calls.lock();
        if calls.wanted.remove(&id).is_some() {
            let last_id = calls.last_id;
            calls.cancelled.insert(id, Cancelled { at: Instant::now(), was_heard: false, last_id });
            shared.child.send(|line| wire::write_cancel(line, id));
            shared.cancelled.notify_one();
        }
    }
}

impl Shared {
    async fn listen(&self, mut lines: Lines<ChildStdout>) {
        while let Some(line) = self.child.receive(&mut lines).await {
            let (Line::Whole(text) | Line::TooLong(text)) = &line;
            let Some(said) = Said::parse(text) else { continue };
            let value = if matches!(line, Line::Whole(_)) { Ok(said.value) } else { Err(Failure::too_large()) };
            match said.kind {
                b"done" => self.finish(said.id, value.and_then(json)),
                b"failed" => self.finish(said.id, value.and_then(|value| Err(read::<Failed>(value)?.into()))),
                b"heard" => self.calls.lock().cancelled.get_mut(&said.id).map_or((), |call| call.was_heard = true),
                kind => self.pass_on(said.id, kind, value).await,
            }
        }
    }

    fn finish(&self, id: u64, outcome: Result<Json, Failure>) {
        let mut calls = self.calls.lock();
        calls.cancelled.remove(&id);
        let Some(call) = calls.wanted.remove(&id) else { return };
        drop(calls);
        if let Some(wait) = outcome.as_ref().err().and_then(|failure| failure.retry_after) {
            call.run.pause_upstream(wait);
        }
        call.answer.map(|answer| answer.send(outcome));
    }

    /// Waits while the call has too much unsent output, which in turn holds back the host.
    async fn pass_on(&self, id: u64, kind: &[u8], value: Result<&[u8], Failure>) {
        let Some(run) = self.calls.lock().wanted.get(&id).map(|call| call.run.clone()) else { return };
        let send = async {
            match kind {
                b"text" => run.text(&read::<String>(value?)?).await,
                b"bytes" => run.write(&BASE64_STANDARD.decode(read::<String>(value?)?)?).await,
                b"progress" => run.progress(read(value?)?).await,
                _ => run.data(json(value?)?).await,
            }
        };
        let sent = tokio::select! {
            biased;
            sent = send => sent,
            () = run.cancelled() => Ok(()),
        };
        if let Err(failure) = sent {
            let answer = self.calls.lock().wanted.get_mut(&id).and_then(|call| call.answer.take());
            answer.map(|answer| answer.send(Err(failure)));
        }
    }

    /// Never returns.
    async fn enforce_cancellations(&self, retirements: &Semaphore) {
        let mut retirement = None;
        loop {
            if retirement.is_none() && self.calls.lock().cancelled.is_empty() {
                self.cancelled.notified().await;
            }
            sleep(CHECK_EVERY).await;
            let mut calls = self.calls.lock();
            let is_overdue = calls.cancelled.values().any(|call| call.at.elapsed() > GRACE);
            let unheard = calls.cancelled.values().filter(|call| !call.was_heard).min_by_key(|call| call.at);
            let patience =
                |call: &Cancelled| if calls.wanted.keys().any(|id| *id <= call.last_id) { HUNG } else { GRACE };
            if unheard.is_some_and(|call| call.at.elapsed() > patience(call)) {
                self.child.kill("it hung");
            } else if (is_overdue || calls.is_retired) && calls.wanted.is_empty() {
                self.child.kill("a cancelled call did not stop");
            } else if is_overdue && !calls.is_retired {
                retirement = retirements.try_acquire().ok();
                calls.is_retired = retirement.is_some();
            }
        }
    }
}

fn json(value: &[u8]) -> Result<Json, Failure> {
    Json::from_slice(value).map_err(|error| Failure::failed(format!("the tool's output is not valid: {error}")))
}

fn read<T: DeserializeOwned>(value: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(value).map_err(|error| Failure::failed(format!("the tool's output is not valid: {error}")))
}
