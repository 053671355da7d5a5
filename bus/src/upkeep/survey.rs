//! A regular look at every stream and lane. It repairs missing streams, tells readiness, and finds forgotten work.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{Notify, watch};
use toolfleet_protocol::{Class, Tenant};

use crate::{Bus, Error, Lane, Result, Shard, nats::blob_stream};

const IDLE_INTERVAL: Duration = Duration::from_millis(700);
const BUSY_INTERVAL: Duration = Duration::from_millis(250);
/// Surveys rest this many times as long as they take, so that thousands of lanes do not keep NATS busy.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(2);

/// What was stored and queued at one moment.
#[derive(Debug)]
pub struct Survey {
    pub began_at: Instant,
    pub(crate) shards: BTreeMap<Shard, ShardLoad>,
    streams: HashMap<String, StreamLoad>,
    unfinished: HashMap<Tenant, u64>,
}

#[derive(Debug, Clone)]
pub(crate) struct ShardLoad {
    pub stream: StreamLoad,
    /// Lanes count an entry a moment after it is stored; up to this sequence they surely have.
    pub counted_to: u64,
    pub lanes: Arc<[LaneLoad]>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct StreamLoad {
    pub messages: u64,
    pub bytes: u64,
    pub first_seq: u64,
    pub last_seq: u64,
    pub num_subjects: u64,
    consumer_count: usize,
}

#[derive(Debug, Clone)]
pub struct LaneLoad {
    pub lane: Lane,
    /// Calls that no worker has taken yet.
    pub queued: u64,
    /// Calls that are with workers, running or waiting.
    pub delivered: u64,
    /// All of the lane's calls up to this sequence have finished.
    pub(crate) acknowledged_to: u64,
    /// All of them up to this sequence have been taken by workers.
    pub(crate) delivered_to: u64,
}

impl LaneLoad {
    pub fn unfinished(&self) -> u64 {
        self.queued + self.delivered
    }
}

impl ShardLoad {
    /// A call has two subjects, once it has a record.
    pub fn finished(&self) -> u64 {
        let (queued, delivered) =
            self.lanes.iter().fold((0, 0), |sum, lane| (sum.0 + lane.queued, sum.1 + lane.delivered));
        (self.stream.num_subjects.saturating_sub(queued) / 2).saturating_sub(delivered)
    }
}

impl Survey {
    pub fn lanes(&self) -> impl Iterator<Item = &LaneLoad> {
        self.shards.values().flat_map(|shard| shard.lanes.iter())
    }

    pub fn unfinished_of(&self, tenant: &Tenant) -> u64 {
        self.unfinished.get(tenant).copied().unwrap_or(0)
    }

    pub fn unfinished(&self) -> u64 {
        self.unfinished.values().sum()
    }

    /// About how many finished calls of a class are kept.
    pub fn finished(&self, class: Class) -> u64 {
        self.of_class(class).map(ShardLoad::finished).sum()
    }

    /// The size of a class's logs, without their large bodies.
    pub fn log_bytes(&self, class: Class) -> u64 {
        self.of_class(class).map(|shard| shard.stream.bytes).sum()
    }

    pub fn blob_bytes(&self, class: Class) -> u64 {
        self.streams.get(blob_stream(class).0).map_or(0, |stream| stream.bytes)
    }

    /// All that calls take on disk.
    pub fn disk_bytes(&self) -> u64 {
        let logs = self.log_bytes(Class::Durable) + self.log_bytes(Class::Keyed);
        logs + self.blob_bytes(Class::Quick) + self.blob_bytes(Class::Durable)
    }

    fn of_class(&self, class: Class) -> impl Iterator<Item = &ShardLoad> {
        self.shards.iter().filter(move |(shard, _)| shard.class == class).map(|(_, load)| load)
    }
}

pub struct Surveyor {
    latest: watch::Sender<Result<Arc<Survey>>>,
    wanted: Notify,
}

impl Default for Surveyor {
    fn default() -> Self {
        Self { latest: watch::Sender::new(Err(Error::unavailable("not connected yet"))), wanted: Notify::new() }
    }
}

impl Surveyor {
    pub async fn run(bus: Bus) {
        let (mut link, mut previous) = (bus.link(), None::<Arc<Survey>>);
        loop {
            let began_at = Instant::now();
            let survey = bus.take_survey(previous.as_deref()).await.map(Arc::new);
            let rest = match &survey {
                Ok(survey) if previous.as_ref().is_some_and(|previous| previous.streams == survey.streams) => {
                    IDLE_INTERVAL
                }
                _ => BUSY_INTERVAL,
            };
            previous = survey.as_ref().ok().cloned();
            let before = bus.surveyor.latest.send_replace(survey.clone());
            if let Err(error) = survey
                && before.err().is_none_or(|before| before != error)
                && bus.connected_since().is_some()
            {
                tracing::warn!(%error, "NATS is not ready");
            }
            tokio::select! {
                () = tokio::time::sleep(rest.max((began_at.elapsed() * REST_FACTOR).min(LONGEST_REST))) => {}
                () = bus.surveyor.wanted.notified() => {}
                _ = link.changed() => previous = None,
            }
        }
    }
}

impl Bus {
    /// The latest survey, or why there is none.
    pub fn survey(&self) -> Result<Arc<Survey>> {
        self.connected_since().ok_or_else(|| Error::unavailable("there is no connection"))?;
        self.surveyor.latest.borrow().clone()
    }

    pub fn surveys(&self) -> watch::Receiver<Result<Arc<Survey>>> {
        self.surveyor.latest.subscribe()
    }

    /// A survey that began after this call.
    pub async fn fresh_survey(&self) -> Result<Arc<Survey>> {
        let (asked_at, mut surveys) = (Instant::now(), self.surveys());
        loop {
            self.surveyor.wanted.notify_one();
            surveys.changed().await.map_err(Error::unavailable)?;
            let survey = surveys.borrow_and_update().clone()?;
            if survey.began_at >= asked_at {
                return Ok(survey);
            }
        }
    }

    /// Waits until NATS is connected and has all the streams. Fails only if it never will.
    pub async fn ready(&self) -> Result<()> {
        let mut surveys = self.surveys();
        let settled = surveys.wait_for(|survey| matches!(survey, Ok(_) | Err(Error::Unsuitable(_)))).await;
        settled.map_err(Error::unavailable)?.clone().map(drop)
    }

    async fn take_survey(&self, previous: Option<&Survey>) -> Result<Survey> {
        self.connected_since().ok_or_else(|| Error::unavailable("there is no connection"))?;
        self.check_server()?;
        let began_at = Instant::now();
        let streams = self.stream_loads(previous).await?;
        let shard = async |shard: Shard| {
            let stream = streams[&shard.stream()];
            let before = previous.map(|previous| &previous.shards[&shard]);
            let at_rest = |before: &&ShardLoad| {
                let idle = before.lanes.iter().all(|lane| lane.unfinished() == 0);
                idle && before.stream == stream && before.counted_to == stream.last_seq
            };
            let lanes = match before.filter(at_rest) {
                Some(before) => before.lanes.clone(),
                None if stream.consumer_count == 0 => Arc::default(),
                None => self.lane_loads(shard).await?.into(),
            };
            let counted_to = before.map_or(0, |before| before.stream.last_seq.min(stream.last_seq));
            Ok::<_, Error>((shard, ShardLoad { stream, counted_to, lanes }))
        };
        let shards: BTreeMap<_, _> = try_join_all(Shard::all().map(shard)).await?.into_iter().collect();
        let mut unfinished = HashMap::new();
        for load in shards.values().flat_map(|shard| shard.lanes.iter()).filter(|load| load.unfinished() > 0) {
            *unfinished.entry(load.lane.tenant.clone()).or_default() += load.unfinished();
        }
        Ok(Survey { began_at, shards, streams, unfinished })
    }

    /// The state of every stream, after creating any that is missing.
    async fn stream_loads(&self, previous: Option<&Survey>) -> Result<HashMap<String, StreamLoad>> {
        #[derive(Deserialize)]
        struct List {
            streams: Option<Vec<Info>>,
            missing: Option<Vec<String>>,
        }
        #[derive(Deserialize)]
        struct Info {
            config: Config,
            state: StreamLoad,
        }
        #[derive(Deserialize)]
        struct Config {
            name: String,
            #[serde(default)]
            metadata: HashMap<String, String>,
        }
        loop {
            let list: List = self.api("STREAM.LIST".into(), &json!({ "subject": "tf.>" })).await?;
            if let Some(name) = list.missing.iter().flatten().next() {
                return Err(Error::Unavailable(format!("the stream {name} has no leader")));
            }
            let streams = list.streams.unwrap_or_default();
            let format = |config: &Config| config.metadata.get("toolfleet_format")?.parse().ok();
            let existing: Vec<_> = streams.iter().map(|info| (&*info.config.name, format(&info.config))).collect();
            let as_before = previous.is_some_and(|previous| {
                previous.streams.len() == existing.len()
                    && existing.iter().all(|(name, _)| previous.streams.contains_key(*name))
            });
            if as_before || !self.create_missing_streams(&existing).await? {
                return Ok(streams.into_iter().map(|info| (info.config.name, info.state)).collect());
            }
        }
    }

    async fn lane_loads(&self, shard: Shard) -> Result<Vec<LaneLoad>> {
        #[derive(Deserialize)]
        struct List {
            total: usize,
            consumers: Option<Vec<Info>>,
            missing: Option<Vec<String>>,
        }
        #[derive(Deserialize)]
        struct Info {
            config: Config,
            ack_floor: Floor,
            delivered: Floor,
            num_pending: u64,
            num_ack_pending: u64,
        }
        #[derive(Deserialize)]
        struct Config {
            #[serde(default)]
            filter_subject: String,
        }
        #[derive(Deserialize)]
        struct Floor {
            stream_seq: u64,
        }
        let (mut lanes, mut offset) = (Vec::new(), 0);
        loop {
            let list: List =
                self.api(format!("CONSUMER.LIST.{}", shard.stream()), &json!({ "offset": offset })).await?;
            // A lane that we cannot see would look finished, and its calls would be removed.
            if list.missing.is_some_and(|missing| !missing.is_empty()) {
                return Err(Error::Unavailable(format!("a consumer of {} has no leader", shard.stream())));
            }
            let page = list.consumers.unwrap_or_default();
            offset += page.len();
            let done = page.is_empty() || offset >= list.total;
            lanes.extend(page.into_iter().filter_map(|info| {
                let (lane, acknowledged_to) =
                    (Lane::from_entries(&info.config.filter_subject)?, info.ack_floor.stream_seq);
                Some(LaneLoad {
                    lane,
                    queued: info.num_pending,
                    delivered: info.num_ack_pending,
                    acknowledged_to,
                    delivered_to: info.delivered.stream_seq,
                })
            }));
            if done {
                return Ok(lanes);
            }
        }
    }
}
