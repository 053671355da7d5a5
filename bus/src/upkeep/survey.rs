//! One look at every stream.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::json;
use toolfleet_protocol::{Class, Timestamp};

use crate::{
    Bus, Error, Result, Store,
    nats::{StreamConfig, blob_stream},
};

/// A clock that is further than this from NATS's is corrected.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(50);

/// What was stored at one moment.
#[derive(Debug)]
pub struct Survey {
    pub began_at: Instant,
    /// The size of each stream.
    bytes: HashMap<String, u64>,
    /// All that calls and files take on disk.
    disk_bytes: u64,
    /// How much NATS can store on disk, where that is known.
    pub(crate) capacity: Option<u64>,
}

#[derive(Deserialize)]
struct StreamInfo {
    config: StreamConfig,
    state: StreamState,
    cluster: Option<Group>,
    /// The time at the server that answered for it.
    ts: Option<Timestamp>,
}

#[derive(Deserialize)]
struct StreamState {
    bytes: u64,
    last_seq: u64,
}

#[derive(Deserialize)]
struct Group {
    leader: Option<String>,
}

impl Survey {
    pub fn blob_bytes(&self, class: Class) -> u64 {
        self.bytes_of(blob_stream(class).0)
    }

    pub fn file_bytes(&self) -> u64 {
        self.bytes_of(Store::Files.stream())
    }

    pub fn disk_bytes(&self) -> u64 {
        self.disk_bytes
    }

    /// The bound on disk, which is at most half of what NATS can store: once that is full, no call can end.
    pub fn disk_limit(&self, wanted: u64) -> u64 {
        self.capacity.map_or(wanted, |capacity| wanted.min(capacity / 2))
    }

    pub(super) fn has_same_streams(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }

    fn bytes_of(&self, stream: &str) -> u64 {
        self.bytes.get(stream).copied().unwrap_or(0)
    }
}

impl Bus {
    /// Also creates the streams that are missing, and sets this process's clock.
    pub(super) async fn take_survey(&self) -> Result<Survey> {
        self.check_server()?;
        let began_at = Instant::now();
        let streams = loop {
            let streams = self.list_streams().await?;
            let has_pages = streams.iter().any(|info| info.config.is_journal() && info.state.last_seq > 0);
            if !self.repair_streams(&streams.iter().map(|info| &info.config).collect::<Vec<_>>(), has_pages).await? {
                break streams;
            }
        };
        let disk_bytes = streams.iter().filter(|info| info.config.counts_as_disk()).map(|info| info.state.bytes).sum();
        let capacity = match self.free_disk() {
            // Other programs may fill the disk too, and NATS stops a stream for good when it cannot write.
            Some(free) => Some(if free == 0 { 0 } else { disk_bytes + free }),
            None => streams.iter().find_map(|info| info.config.capacity()),
        };
        let bytes = streams.into_iter().map(|info| (info.config.name, info.state.bytes)).collect();
        Ok(Survey { began_at, bytes, disk_bytes, capacity })
    }

    async fn list_streams(&self) -> Result<Vec<StreamInfo>> {
        #[derive(Deserialize)]
        struct List {
            streams: Option<Vec<StreamInfo>>,
            missing: Option<Vec<String>>,
        }
        let asked_at = Timestamp::now();
        let list: List = self.api("STREAM.LIST".into(), &json!({ "subject": "tf.>" })).await?;
        let streams = list.streams.unwrap_or_default();
        // Where there is no leader, any replica answers with whatever it has.
        let leaderless = streams.iter().filter(|info| info.cluster.as_ref().is_some_and(|it| it.leader.is_none()));
        if let Some(name) = list.missing.iter().flatten().chain(leaderless.map(|info| &info.config.name)).next() {
            return Err(Error::Unavailable(format!("the stream {name} has no leader")));
        }
        // One stream's leader, so that all processes follow the same server.
        let registry = streams.iter().find(|info| info.config.name == Store::Registry.stream());
        registry.and_then(|info| info.ts).into_iter().for_each(|at| set_clock(asked_at, at));
        Ok(streams)
    }
}

/// NATS's clock showed `at` somewhere between `asked_at` and now.
fn set_clock(asked_at: Timestamp, at: Timestamp) {
    let now = Timestamp::now();
    if (asked_at - CLOCK_TOLERANCE..now + CLOCK_TOLERANCE).contains(&at) {
        return;
    }
    let midway = asked_at + (now - asked_at) / 2;
    let offset = Timestamp::adjust_clock(at.micros().cast_signed() - midway.micros().cast_signed());
    let seconds = offset.unsigned_abs() as f64 / 1e6;
    let side = if offset > 0 { "behind" } else { "ahead of" };
    tracing::warn!("this machine's clock is {seconds:.3} s {side} that of NATS, which is used instead");
}
