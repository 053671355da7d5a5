//! One look at every stream and lane.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::{select_ok, try_join_all};
use serde::Deserialize;
use serde_json::json;
use toolfleet_protocol::{Class, Tenant};

use crate::{
    Bus, Error, Lane, Result, Shard, Store,
    nats::{StreamConfig, blob_stream},
};

/// When to ask for a cluster's lanes. One that is being created misses the question, and the server then waits 4 s for it.
const ASK_AFTER_MILLIS: [u64; 4] = [0, 300, 1000, 2000];

/// What was stored and queued at one moment.
#[derive(Debug)]
pub struct Survey {
    pub began_at: Instant,
    pub(crate) shards: BTreeMap<Shard, ShardLoad>,
    streams: HashMap<String, StreamLoad>,
    unfinished: HashMap<Tenant, u64>,
    pub(crate) unfinished_on_disk: u64,
    /// How much NATS can store on disk, where that is known.
    pub(crate) capacity: Option<u64>,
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
    /// How often the lane has handed out a call.
    pub(crate) deliveries: u64,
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
    /// The lanes that workers serve.
    pub fn lanes(&self) -> impl Iterator<Item = &LaneLoad> {
        self.all_lanes().filter(|load| !load.lane.held)
    }

    pub fn all_lanes(&self) -> impl Iterator<Item = &LaneLoad> {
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
        self.stream(blob_stream(class).0).bytes
    }

    pub fn file_bytes(&self) -> u64 {
        self.stream(Store::Files.stream()).bytes
    }

    /// All that calls and files take on disk.
    pub fn disk_bytes(&self) -> u64 {
        let logs = self.log_bytes(Class::Durable) + self.log_bytes(Class::Keyed);
        logs + self.blob_bytes(Class::Quick) + self.blob_bytes(Class::Durable) + self.file_bytes()
    }

    pub(super) fn stream(&self, name: &str) -> StreamLoad {
        self.streams.get(name).copied().unwrap_or_default()
    }

    pub(super) fn has_same_streams(&self, other: &Self) -> bool {
        self.streams == other.streams
    }

    fn of_class(&self, class: Class) -> impl Iterator<Item = &ShardLoad> {
        self.shards.iter().filter(move |(shard, _)| shard.class == class).map(|(_, load)| load)
    }
}

impl Bus {
    pub(super) async fn take_survey(&self, previous: Option<&Survey>) -> Result<Survey> {
        self.check_server()?;
        let began_at = Instant::now();
        let (streams, capacity) = self.stream_loads().await?;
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
        let (mut unfinished, mut unfinished_on_disk) = (HashMap::new(), 0);
        for load in shards.values().flat_map(|shard| shard.lanes.iter()).filter(|load| load.unfinished() > 0) {
            *unfinished.entry(load.lane.tenant.clone()).or_default() += load.unfinished();
            unfinished_on_disk += if load.lane.class == Class::Quick { 0 } else { load.unfinished() };
        }
        let mut survey = Survey { began_at, shards, streams, unfinished, unfinished_on_disk, capacity };
        if let Some(free) = self.free_disk() {
            // Other programs may fill the disk too, and NATS stops a stream for good when it cannot write.
            survey.capacity = Some(if free == 0 { 0 } else { survey.disk_bytes() + free });
        }
        Ok(survey)
    }

    /// The state of every stream, after creating any that is missing, and the server's capacity.
    async fn stream_loads(&self) -> Result<(HashMap<String, StreamLoad>, Option<u64>)> {
        #[derive(Deserialize)]
        struct List {
            streams: Option<Vec<Info>>,
            missing: Option<Vec<String>>,
        }
        #[derive(Deserialize)]
        struct Info {
            config: StreamConfig,
            state: StreamLoad,
            cluster: Option<Group>,
        }
        #[derive(Deserialize)]
        struct Group {
            leader: Option<String>,
        }
        loop {
            let list: List = self.api("STREAM.LIST".into(), &json!({ "subject": "tf.>" })).await?;
            let streams = list.streams.unwrap_or_default();
            // Where there is no leader, any replica answers with whatever it has.
            let leaderless = streams.iter().filter(|info| info.cluster.as_ref().is_some_and(|it| it.leader.is_none()));
            if let Some(name) = list.missing.iter().flatten().chain(leaderless.map(|info| &info.config.name)).next() {
                return Err(Error::Unavailable(format!("the stream {name} has no leader")));
            }
            let existing: Vec<_> = streams.iter().map(|info| &info.config).collect();
            if !self.repair_streams(&existing).await? {
                let capacity = existing.into_iter().find_map(StreamConfig::capacity);
                return Ok((streams.into_iter().map(|info| (info.config.name, info.state)).collect(), capacity));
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
            consumer_seq: u64,
        }
        let (mut lanes, mut offset) = (Vec::new(), 0);
        loop {
            let ask = |after: &u64| {
                let after = Duration::from_millis(*after);
                Box::pin(async move {
                    tokio::time::sleep(after).await;
                    self.api::<List>(format!("CONSUMER.LIST.{}", shard.stream()), &json!({ "offset": offset })).await
                })
            };
            let tries = if self.is_in_cluster() { ASK_AFTER_MILLIS.len() } else { 1 };
            let (list, _) = select_ok(ASK_AFTER_MILLIS[..tries].iter().map(ask)).await?;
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
                    deliveries: info.delivered.consumer_seq,
                })
            }));
            if done {
                return Ok(lanes);
            }
        }
    }
}
