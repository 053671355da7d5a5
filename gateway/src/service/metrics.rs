//! Reading the fleet's gauges, for a scrape or for export.

use std::{sync::Arc, time::Duration};

use toolfleet_protocol::{CallError, Timestamp};
use toolfleet_telemetry::{FleetReading, ToolReading};

use super::{Caller, Service, ToolLoad};

/// How long a scrape waits for NATS. This process's own counters matter most when that is away.
const READING_TIME: Duration = Duration::from_secs(2);
/// Heartbeats come every 2 s from each worker; a large fleet's are taken in together.
const HEARTBEAT_REST: Duration = Duration::from_millis(500);

impl Service {
    /// This process's metrics and the fleet's gauges, in Prometheus's text format.
    pub async fn scrape(&self, caller: &Caller) -> Result<String, CallError> {
        caller.require_operator()?;
        let _ = tokio::time::timeout(READING_TIME, self.read_gauges()).await;
        Ok(tokio::task::spawn_blocking(toolfleet_telemetry::scrape).await.unwrap_or_default())
    }

    /// Keeps up the totals, and the gauges if they are exported.
    pub(super) async fn observe(self: Arc<Self>) {
        let totals = async {
            let mut heartbeats = self.workers.watch();
            while heartbeats.changed().await.is_ok() {
                self.note_heartbeats();
                tokio::time::sleep(HEARTBEAT_REST).await;
            }
        };
        let gauges = async {
            while let Some(interval) = toolfleet_telemetry::reading_interval() {
                if let Err(error) = self.read_gauges().await {
                    tracing::debug!(%error, "cannot read the fleet's gauges");
                }
                tokio::time::sleep(interval).await;
            }
        };
        tokio::join!(totals, gauges);
    }

    async fn read_gauges(&self) -> Result<(), CallError> {
        let look = self.look().await?;
        let listed: Vec<_> = self.catalog.rows().values().cloned().collect();
        let mut unfinished = Vec::new();
        for (tenant, calls) in &look.load.tenants {
            unfinished.extend(self.journal.tenant_name(*tenant).await?.map(|name| (name, *calls)));
        }
        let storage = self.storage(&look.load);
        let reading = FleetReading {
            tools: look.loads(&listed).into_iter().map(reading).collect(),
            unfinished,
            workers: look.workers.len(),
            slots: look.workers.iter().map(|worker| worker.slots).sum(),
            load_errors: look.workers.iter().map(|worker| worker.problems.len()).sum(),
            storage: [
                ("disk", storage.disk_bytes, storage.disk_limit_bytes),
                ("memory", storage.memory_bytes, storage.memory_limit_bytes),
            ],
        };
        reading.report();
        Ok(())
    }
}

fn reading(tool: ToolLoad) -> ToolReading {
    ToolReading {
        backlog: tool.backlog(),
        backlog_age: tool.backlog_since.map(Timestamp::elapsed).unwrap_or_default(),
        running: tool.running,
        demand: tool.demand,
        workers: tool.workers.len(),
        paused: tool.paused.is_some(),
        slug: tool.slug,
    }
}
