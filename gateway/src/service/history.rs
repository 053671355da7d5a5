//! The last few minutes of each tool's load, for charts. It is made of what the gateway hears anyway, at no cost to NATS.

use std::{
    collections::{HashMap, VecDeque},
    ops::AddAssign,
    sync::Arc,
    time::Duration,
};

use tokio::time::MissedTickBehavior;
use toolfleet_protocol::{CallError, Slug, Totals};

use super::{Caller, Service};

/// Oldest first. A tool that did nothing in a step is left out of it.
#[derive(Debug, Clone, Default)]
pub struct History(pub VecDeque<Arc<HashMap<Slug, Sample>>>);

/// What happened within one step, and how things stood at its end.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sample {
    pub finished: u64,
    pub failed: u64,
    pub attempts: u64,
    pub run_seconds: f64,
    pub running: u64,
    pub unfinished: u64,
}

impl History {
    /// Two heartbeats.
    pub const STEP: Duration = Duration::from_secs(4);
    pub const STEPS: usize = 75;
}

impl Sample {
    fn between(before: &Totals, now: &Totals) -> Self {
        let failures = |totals: &Totals| totals.failed.values().sum::<u64>();
        let failed = failures(now).saturating_sub(failures(before));
        Self {
            finished: now.succeeded.saturating_sub(before.succeeded) + failed,
            failed,
            attempts: now.attempts.saturating_sub(before.attempts),
            run_seconds: (now.run_seconds - before.run_seconds).max(0.0),
            ..Self::default()
        }
    }
}

impl AddAssign for Sample {
    fn add_assign(&mut self, more: Self) {
        self.finished += more.finished;
        self.failed += more.failed;
        self.attempts += more.attempts;
        self.run_seconds += more.run_seconds;
        self.running += more.running;
        self.unfinished += more.unfinished;
    }
}

impl Service {
    /// It reaches back no further than this gateway's start.
    pub fn history(&self, caller: &Caller) -> Result<History, CallError> {
        caller.require_operator()?;
        Ok(self.history.lock().clone())
    }

    pub(super) async fn keep_history(self: Arc<Self>) {
        self.workers.loaded().await;
        let (mut counted, mut ticks) = (HashMap::new(), tokio::time::interval(History::STEP));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // What workers did before this gateway started belongs to no step.
        ticks.tick().await;
        self.sample(&mut counted);
        loop {
            ticks.tick().await;
            let step = Arc::new(self.sample(&mut counted));
            let History(steps) = &mut *self.history.lock();
            if steps.len() == History::STEPS {
                steps.pop_front();
            }
            steps.push_back(step);
        }
    }

    /// What has happened beyond `counted`, which then includes it.
    fn sample(&self, counted: &mut HashMap<Slug, Totals>) -> HashMap<Slug, Sample> {
        let mut samples = HashMap::<Slug, Sample>::new();
        for (tool, activity) in self.note_heartbeats().iter().flat_map(|worker| &worker.activity) {
            samples.entry(tool.clone()).or_default().running += activity.running;
        }
        for load in self.bus.survey().iter().flat_map(|survey| survey.lanes()).filter(|load| load.unfinished() > 0) {
            samples.entry(load.lane.tool.clone()).or_default().unfinished += load.unfinished();
        }
        for (tool, sample) in &mut samples {
            let (before, now) = (counted.entry(tool.clone()).or_default(), self.totals.lock().of(tool));
            *sample += Sample::between(before, &now);
            *before = now;
        }
        samples.extract_if(|_, sample| *sample != Sample::default()).collect()
    }
}
