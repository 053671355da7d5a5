//! Each tool's load: the queue as NATS has it, joined with what the workers say that they do.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio::time::timeout;
use toolfleet_bus::{Error, LaneLoad, Listed, Presence, Survey};
use toolfleet_protocol::{Activity, Effect, Pause, Slug, Timestamp, Totals};

use super::{Service, demand::Pressure, tools::serves};

/// How many lanes are asked for their oldest call at once.
const AT_ONCE: usize = 64;
/// After this, the last survey will do. In a cluster one can stall for seconds, and KEDA waits for three.
const SURVEY_TIME: Duration = Duration::from_secs(1);

/// `running`, `waiting` and `totals` come from heartbeats, and so are up to 2 s old.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct ToolLoad {
    pub slug: Slug,
    pub toolkit: String,
    pub effect: Effect,
    /// The ids of the workers that serve it.
    pub workers: Vec<String>,
    /// Those of them whose version of the tool is not the catalog's.
    pub workers_on_other_versions: Vec<String>,
    /// Calls that no worker has taken yet.
    pub queued: u64,
    /// Calls that workers have taken: running, waiting, or handed back.
    pub in_flight: u64,
    pub running: u64,
    /// Calls that workers hold without a slot: for a limit, a retry or a pause.
    pub waiting: u64,
    /// When the oldest call of the backlog was accepted.
    pub backlog_since: Option<Timestamp>,
    /// The slots that the tool could use: running calls, and the backlog that more workers could serve.
    pub demand: u64,
    pub paused: Option<Pause>,
    /// Over all the workers that this gateway has seen.
    pub totals: Totals,
}

/// The fleet at one moment.
pub(super) struct Look<'a> {
    service: &'a Service,
    pub survey: Arc<Survey>,
    pub workers: Vec<Arc<Presence>>,
}

impl ToolLoad {
    /// Unfinished calls that are not running.
    pub fn backlog(&self) -> u64 {
        self.queued + self.in_flight - self.running
    }
}

impl Service {
    pub(super) async fn look(&self) -> Result<Look<'_>, Error> {
        let survey =
            async { timeout(SURVEY_TIME, self.bus.fresh_survey()).await.unwrap_or_else(|_| self.bus.survey()) };
        let (survey, (), ()) = tokio::try_join!(survey, self.workers.refresh(), self.pauses.refresh())?;
        Ok(Look { service: self, survey, workers: self.note_heartbeats() })
    }

    /// Gives the workers that are present.
    pub(super) fn note_heartbeats(&self) -> Vec<Arc<Presence>> {
        // Locked before reading, or an older heartbeat could replace a newer one.
        let mut totals = self.totals.lock();
        let present: Vec<_> =
            self.workers.rows().values().filter(|it| it.expires_at > Timestamp::now()).cloned().collect();
        totals.note(present.iter().map(Arc::as_ref));
        present
    }
}

impl Look<'_> {
    pub async fn loads(&self, tools: &[Arc<Listed>]) -> Result<Vec<ToolLoad>, Error> {
        let mut lanes = HashMap::<_, Vec<_>>::new();
        for load in self.survey.lanes().filter(|load| load.unfinished() > 0) {
            lanes.entry(&load.lane.tool).or_default().push(load);
        }
        let (mut loads, mut oldest) = (Vec::new(), Vec::new());
        for (index, tool) in tools.iter().enumerate() {
            let lanes = lanes.remove(&tool.definition.slug).unwrap_or_default();
            let load = self.load(tool, &lanes);
            // Taken calls are part of the backlog only if they wait, or have lost their workers.
            let taken_too = load.waiting > 0 || (load.workers.is_empty() && load.running == 0);
            for lane in lanes.into_iter().filter(|lane| taken_too || lane.queued > 0) {
                oldest.push(async move { Ok::<_, Error>((index, self.service.bus.oldest(lane, taken_too).await?)) });
            }
            loads.push(load);
        }
        let oldest: Vec<_> = stream::iter(oldest).buffer_unordered(AT_ONCE).try_collect().await?;
        for (index, accepted_at) in oldest {
            loads[index].backlog_since = loads[index].backlog_since.into_iter().chain(accepted_at).min();
        }
        Ok(loads)
    }

    fn load(&self, listed: &Listed, lanes: &[&LaneLoad]) -> ToolLoad {
        let (tool, slug) = (&listed.definition, &listed.definition.slug);
        let serving: Vec<_> = self.workers.iter().filter(|worker| serves(worker, slug)).collect();
        let reported = |count: fn(&Activity) -> u64| {
            self.workers.iter().filter_map(|worker| worker.activity.get(slug)).map(count).sum::<u64>()
        };
        let (queued, in_flight) = lanes.iter().fold((0, 0), |sum, lane| (sum.0 + lane.queued, sum.1 + lane.delivered));
        // The survey is newer than the heartbeats.
        let running = reported(|it| it.running).min(in_flight);
        let waiting = reported(|it| it.waiting).min(in_flight - running);
        let paused = self.service.pauses.get(slug).map(Arc::unwrap_or_clone);
        let pressure = Pressure {
            unfinished: queued + in_flight,
            running,
            waiting,
            throttled: reported(|it| it.throttled),
            paused: paused.is_some(),
            limits: &tool.limits,
            slots: serving.iter().map(|worker| worker.slots as u64).sum(),
            busy_slots: serving.iter().map(|worker| worker.running as u64).sum(),
        };
        let on_other_versions = serving.iter().filter(|worker| worker.tools[slug] != listed.version);
        ToolLoad {
            slug: slug.clone(),
            toolkit: tool.toolkit.clone(),
            effect: tool.effect,
            workers: serving.iter().map(|worker| worker.id.clone()).collect(),
            workers_on_other_versions: on_other_versions.map(|worker| worker.id.clone()).collect(),
            queued,
            in_flight,
            running,
            waiting,
            backlog_since: None,
            demand: pressure.demand(),
            paused,
            totals: self.service.totals.lock().of(slug),
        }
    }
}
