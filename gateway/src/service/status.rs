//! The fleet at a glance.

use std::collections::HashMap;

use serde::Serialize;
use toolfleet_protocol::{CallError, Class, Effect, Problem, Slug, Timestamp};

use super::{Caller, Service, tools::serves};

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct FleetStatus {
    /// The version of the gateway that answered.
    pub version: &'static str,
    pub workers: Vec<WorkerStatus>,
    pub tools: Vec<ToolLoad>,
    pub storage: Storage,
}

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct WorkerStatus {
    pub id: String,
    pub host: String,
    pub started_at: Timestamp,
    pub slots: usize,
    pub running: usize,
    pub draining: bool,
    /// How many tools it serves.
    pub tools: usize,
    /// What it could not load.
    pub problems: Vec<Problem>,
}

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
    /// Calls that are with workers, running or waiting for a limit.
    pub in_flight: u64,
}

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct Storage {
    pub unfinished_calls: u64,
    /// About how many finished calls are kept.
    pub finished_calls: u64,
    pub disk_bytes: u64,
    pub disk_limit_bytes: u64,
    pub memory_bytes: u64,
    pub memory_limit_bytes: u64,
}

impl Service {
    pub async fn status(&self, caller: &Caller) -> Result<FleetStatus, CallError> {
        caller.require_operator()?;
        let (survey, listed) = (self.bus.fresh_survey().await?, self.tools(caller).await?);
        self.workers.refresh().await?;
        let workers: Vec<_> =
            self.workers.rows().values().filter(|worker| worker.expires_at > Timestamp::now()).cloned().collect();
        let mut loads = HashMap::<_, (u64, u64)>::new();
        for load in survey.lanes() {
            let (queued, in_flight) = loads.entry(&load.lane.tool).or_default();
            (*queued, *in_flight) = (*queued + load.queued, *in_flight + load.delivered);
        }
        let tools = listed.iter().map(|listed| {
            let (tool, slug) = (&listed.definition, &listed.definition.slug);
            let serving = || workers.iter().filter(|worker| serves(worker, slug));
            let (queued, in_flight) = loads.get(slug).copied().unwrap_or_default();
            ToolLoad {
                slug: slug.clone(),
                toolkit: tool.toolkit.clone(),
                effect: tool.effect,
                workers: serving().map(|worker| worker.id.clone()).collect(),
                workers_on_other_versions: serving()
                    .filter(|worker| worker.tools[slug] != listed.version)
                    .map(|worker| worker.id.clone())
                    .collect(),
                queued,
                in_flight,
            }
        });
        let tools = tools.collect();
        let workers = workers.iter().map(|worker| WorkerStatus {
            id: worker.id.clone(),
            host: worker.host.clone(),
            started_at: worker.started_at,
            slots: worker.slots,
            running: worker.running,
            draining: worker.draining,
            tools: worker.tools.len(),
            problems: worker.problems.clone(),
        });
        let storage = Storage {
            unfinished_calls: survey.unfinished(),
            finished_calls: Class::ALL.into_iter().map(|class| survey.finished(class)).sum(),
            disk_bytes: survey.disk_bytes(),
            disk_limit_bytes: self.settings.room.disk_bytes,
            memory_bytes: survey.log_bytes(Class::Quick),
            memory_limit_bytes: self.settings.room.memory_bytes,
        };
        Ok(FleetStatus { version: env!("CARGO_PKG_VERSION"), workers: workers.collect(), tools, storage })
    }
}
