//! Backing off, fleet-wide, from an upstream that says slow down or is down.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use toolfleet_bus::{Bus, Mirror, Store, Table, Versioned, token};
use toolfleet_protocol::{Definition, Envelope, Failure, FailureKind, Timestamp, WaitReason, Waiting};

/// The pause for a 429 that names none, and the longest that an upstream can ask for.
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// After this many failures in a row at one worker, an upstream counts as down.
const FAILURES_TO_TRIP: u32 = 5;
/// The time between probes doubles from the first to the longest.
const FIRST_PROBE: Duration = Duration::from_millis(500);
const LONGEST_PROBE: Duration = Duration::from_secs(5);
/// How long an upstream stays marked as down when no call probes it.
const DOWN_FOR: Duration = Duration::from_secs(60);

/// Only troubled upstreams have a row, so calls to healthy ones cost no request.
#[derive(Serialize, Deserialize)]
struct Trouble {
    until: Timestamp,
    /// Set while the upstream is down: then one call goes at `until`, and the rest wait this much longer.
    probe_every: Option<Duration>,
}

pub struct Upstreams {
    table: Table<Trouble>,
    troubles: Mirror<Trouble>,
    failures_in_a_row: Mutex<HashMap<String, u32>>,
    /// Spares NATS a race among this worker's own calls for each probe.
    probing: tokio::sync::Mutex<()>,
}

pub struct UpstreamKeys {
    /// The upstream as one credential sees it.
    quota: String,
    /// Whether it can be reached at all, and whether it fails one tenant's calls, which may be that tenant's doing.
    health: [String; 2],
}

impl UpstreamKeys {
    /// `connection` is the id of the one that the call uses. Without one, the credential is the toolkit's own.
    pub fn new(tool: &Definition, call: &Envelope, connection: Option<&str>) -> Self {
        let upstream = tool.upstream.as_deref().unwrap_or(&tool.slug);
        let service = token(&[&tool.toolkit, upstream]);
        let health = [format!("=.{service}"), format!("{}.{service}", call.tenant)];
        let quota = match connection {
            Some(id) => format!("{}.{}", call.tenant, token(&[upstream, id])),
            None => format!("=.{service}.quota"),
        };
        Self { quota, health }
    }
}

impl Upstreams {
    pub async fn new(bus: &Bus) -> Self {
        let table = bus.table(Store::Presence, "upstreams");
        let troubles = table.clone().mirror();
        troubles.loaded().await;
        Self { table, troubles, failures_in_a_row: Mutex::default(), probing: Default::default() }
    }

    pub fn all_well(&self) -> bool {
        self.troubles.rows().is_empty()
    }

    pub fn is_paused(&self, keys: &UpstreamKeys) -> bool {
        self.paused_until(keys).is_some()
    }

    fn paused_until(&self, keys: &UpstreamKeys) -> Option<Timestamp> {
        self.troubles.get(&keys.quota).map(|trouble| trouble.until).filter(|until| *until > Timestamp::now())
    }

    /// Gives `None` if a call may go, as the probe of an upstream that is down perhaps, and else why it must wait.
    pub async fn clearance(&self, keys: &UpstreamKeys) -> Option<Waiting> {
        let wait = |message: &str, until| Waiting {
            reason: WaitReason::Upstream,
            message: message.into(),
            until: Some(until),
        };
        if let Some(until) = self.paused_until(keys) {
            return Some(wait("the upstream asked for a pause", until));
        }
        for key in &keys.health {
            if let Some(until) = self.down_until(key).await {
                return Some(wait("the upstream is down, and is being probed", until));
            }
        }
        None
    }

    async fn down_until(&self, key: &str) -> Option<Timestamp> {
        self.troubles.get(key)?;
        let _alone = self.probing.lock().await;
        if self.troubles.get(key)?.until <= Timestamp::now() && self.take_probe(key).await {
            return None;
        }
        Some(self.troubles.get(key)?.until.max(Timestamp::now() + FIRST_PROBE / 10))
    }

    async fn take_probe(&self, key: &str) -> bool {
        let taken = match self.table.get(key).await {
            Ok(Versioned { revision, row: Some(Trouble { until, probe_every: Some(every) }) }) => {
                let next = Trouble { until: Timestamp::now() + every, probe_every: Some(LONGEST_PROBE.min(2 * every)) };
                until <= Timestamp::now() && self.table.swap(key, revision, Some(&next), Some(DOWN_FOR)).await.is_ok()
            }
            // The mark has timed out, which the mirror only learns from a deletion.
            Ok(Versioned { revision, .. }) => self.table.swap(key, revision, None, None).await.is_ok(),
            Err(_) => false,
        };
        let _ = self.troubles.refresh().await;
        taken
    }

    pub async fn change_before(&self, until: Timestamp) {
        let _ = tokio::time::timeout(until.remaining(), self.troubles.watch().changed()).await;
    }

    /// Resolves when the upstream asks for a pause, or is newly found to be down.
    pub async fn pause_begins(&self, keys: &UpstreamKeys) {
        let is_down = || keys.health.iter().any(|key| self.troubles.get(key).is_some());
        let (mut troubles, was_down) = (self.troubles.watch(), is_down());
        while !self.is_paused(keys) && (was_down || !is_down()) {
            let _ = troubles.changed().await;
        }
    }

    /// Learns from how an attempt went.
    pub async fn report(
        &self,
        tool: &Definition,
        call: &Envelope,
        connection: Option<&str>,
        failure: Option<&Failure>,
        asked_pause: Option<Duration>,
    ) {
        if failure.is_none() && asked_pause.is_none() && self.all_well() && self.failures_in_a_row.lock().is_empty() {
            return;
        }
        Box::pin(self.record(tool, UpstreamKeys::new(tool, call, connection), failure, asked_pause)).await;
    }

    async fn record(
        &self,
        tool: &Definition,
        keys: UpstreamKeys,
        failure: Option<&Failure>,
        asked_pause: Option<Duration>,
    ) {
        let kind = failure.map(|failure| failure.kind);
        let throttled = (kind == Some(FailureKind::Throttled)).then_some(DEFAULT_PAUSE);
        if let Some(pause) = failure.and_then(|failure| failure.retry_after).max(asked_pause).or(throttled) {
            self.pause(&keys.quota, pause.min(LONGEST_PAUSE)).await;
        }
        let [reachable, answering] = &keys.health;
        match kind.filter(|_| tool.upstream.is_some()) {
            Some(FailureKind::TimedOut) => {}
            Some(FailureKind::Unreachable) => self.count_failure(reachable).await,
            Some(FailureKind::Transient | FailureKind::Lost) => {
                self.recover(reachable).await;
                self.count_failure(answering).await;
            }
            _ => {
                self.recover(reachable).await;
                self.recover(answering).await;
            }
        }
    }

    async fn count_failure(&self, key: &str) {
        let failures = *self.failures_in_a_row.lock().entry(key.into()).and_modify(|count| *count += 1).or_insert(1);
        if failures >= FAILURES_TO_TRIP && self.troubles.get(key).is_none() {
            let down = Trouble { until: Timestamp::now() + FIRST_PROBE, probe_every: Some(2 * FIRST_PROBE) };
            let _ = self.table.put(key, &down, Some(DOWN_FOR)).await;
            let _ = self.troubles.refresh().await;
        }
    }

    async fn recover(&self, key: &str) {
        self.failures_in_a_row.lock().remove(key);
        if self.troubles.get(key).is_some() {
            let _ = self.table.delete(key).await;
            let _ = self.troubles.refresh().await;
        }
    }

    /// Never shortens a pause that is under way.
    async fn pause(&self, key: &str, pause: Duration) {
        let trouble = Trouble { until: Timestamp::now() + pause, probe_every: None };
        while let Ok(Versioned { revision, row }) = self.table.get(key).await
            && row.is_none_or(|row| row.until < trouble.until)
            && self.table.swap(key, revision, Some(&trouble), Some(pause)).await == Err(toolfleet_bus::Error::Conflict)
        {
        }
        let _ = self.troubles.refresh().await;
    }
}
