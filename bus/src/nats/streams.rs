//! Every stream that toolfleet keeps, and its settings.
//!
//! The registry is made last, and names the number of partitions. From then on the fleet exists, and a partition on disk
//! that goes missing is never made again: its calls and keys would be taken for never having been. Nor is the stream
//! with the tenants' keys, without which no call can be read.

use std::collections::HashMap;

use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use toolfleet_protocol::{Class, Timestamp};

use super::lost_streams::LOST_STREAM;
use crate::{Bus, Error, PartitionId, Result, Store};

/// The version of all that is stored: subjects, pages and table rows. Each stream carries it as metadata.
const FORMAT: u64 = 2;
const FORMAT_KEY: &str = "toolfleet_format";
const PARTITIONS_KEY: &str = "toolfleet_partitions";
/// A random number on the first partition, by which a process tells its fleet from one that was made since.
const FLEET_KEY: &str = "toolfleet_fleet";
const FIRST_PARTITION: PartitionId = PartitionId { class: Class::Durable, index: 0 };
const CAPACITY_KEY: &str = "toolfleet_capacity";
const DEFAULT_PARTITIONS: u8 = 2;
const CACHE_BYTES: u64 = 256 << 20;
/// A server that can store this much has room for the default bounds.
const AMPLE_CAPACITY: u64 = 20 << 30;
const LEAST_CAPACITY: u64 = 1 << 20;

/// The streams for the files of checkpoints, and the start of their subjects.
pub const INDEX_STREAM: (&str, &str) = ("TF_INDEX", "tf.index");
pub const ROWS_STREAM: (&str, &str) = ("TF_ROWS", "tf.rows");

/// The stream for the large bodies of a class's calls, and the start of its subjects.
pub fn blob_stream(class: Class) -> (&'static str, &'static str) {
    match class {
        Class::Quick => ("TF_QUICK_BLOBS", "tf.quick_blob"),
        Class::Durable | Class::Keyed => ("TF_BLOBS", "tf.blob"),
    }
}

/// What toolfleet reads of an existing stream's settings.
#[derive(Deserialize)]
pub(crate) struct StreamConfig {
    pub name: String,
    #[serde(default)]
    max_bytes: i64,
    #[serde(default)]
    storage: String,
    #[serde(default)]
    metadata: HashMap<String, String>,
}

impl StreamConfig {
    /// How much the server may store on disk, if that was found to be short. Only the cache's stream tells.
    pub fn capacity(&self) -> Option<u64> {
        self.number(CAPACITY_KEY).filter(|capacity| *capacity < AMPLE_CAPACITY)
    }

    /// Whether it counts towards the bound on disk. Tables have bounds of their own.
    pub fn counts_as_disk(&self) -> bool {
        let is_table = Store::ALL.iter().any(|store| *store != Store::Files && store.stream() == self.name);
        self.storage == "file" && !is_table
    }

    pub fn is_journal(&self) -> bool {
        self.name.starts_with("TF_JOURNAL_")
    }

    fn partitions(&self) -> Option<u8> {
        self.number(PARTITIONS_KEY)?.try_into().ok()
    }

    fn number(&self, key: &str) -> Option<u64> {
        self.metadata.get(key)?.parse().ok()
    }
}

impl Bus {
    /// Takes one step towards having every stream as it should be. Tells whether there was one to take.
    ///
    /// `has_pages` is whether any partition has ever been written to.
    pub(crate) async fn repair_streams(&self, existing: &[&StreamConfig], has_pages: bool) -> Result<bool> {
        if let Some(newer) = existing.iter().find(|stream| stream.number(FORMAT_KEY) > Some(FORMAT)) {
            let (name, advice) = (&newer.name, format!("this toolfleet reads format {FORMAT}, so upgrade it"));
            return Err(Error::Unsuitable(format!("the stream {name} is stored in a newer format; {advice}")));
        }
        let find = |name: &str| existing.iter().copied().find(|stream| stream.name == name);
        let registry = find(Store::Registry.stream());
        let known = *self.partitions.borrow();
        let count = known.or(registry.and_then(StreamConfig::partitions));
        if count.is_some() || has_pages || find(LOST_STREAM.0).is_some() {
            self.check_for_loss(existing, count).await?;
        } else if existing.is_empty() {
            if self.has_orphaned_streams().await? {
                return Err(self.mark_fleet_lost().await);
            } else if self.has_any_stream().await? {
                return Ok(true);
            }
        }
        let Some(count) = count else { return self.create_fleet(find).await.map(|()| true) };
        let fleet_id = find(&FIRST_PARTITION.stream()).and_then(|first| first.number(FLEET_KEY));
        if *self.surveyor.fleet_id.get_or_init(|| fleet_id) != fleet_id {
            return Err(Error::fleet_replaced());
        }
        if find(LOST_STREAM.0).is_some() {
            return self.delete_stream(LOST_STREAM.0).await.map(|()| true);
        }
        if self.create_missing(self.other_streams(count), find).await? || self.size_cache(count, find).await? {
            return Ok(true);
        }
        if registry.is_none() {
            return self.configure_stream("CREATE", &self.table_stream(Store::Registry, count)).await.map(|()| true);
        }
        if self.settings.partitions.is_some_and(|wanted| wanted != count) && known.is_none() {
            tracing::warn!("this fleet was made with {count} partitions, and keeps that number");
        }
        self.partitions.send_if_modified(|known| known.replace(count).is_none());
        Ok(false)
    }

    /// For a store that has held a fleet.
    async fn check_for_loss(&self, existing: &[&StreamConfig], count: Option<u8>) -> Result<()> {
        if !existing.iter().any(|stream| stream.storage == "file") {
            let is_marked = existing.iter().any(|stream| stream.name == LOST_STREAM.0);
            return Err(if is_marked { Error::fleet_lost() } else { self.mark_fleet_lost().await });
        }
        let journals = existing.iter().filter(|stream| stream.is_journal());
        let count = count.or(journals.filter_map(|stream| stream.partitions()).next()).unwrap_or(DEFAULT_PARTITIONS);
        let mut needed = on_disk(count).map(PartitionId::stream).chain([Store::Data.stream().into()]);
        let lost = needed.find(|name| existing.iter().all(|stream| stream.name != *name));
        lost.map_or(Ok(()), |name| Err(Error::stream_lost(&name)))
    }

    /// The mark is in memory, so that it is gone when the server is started alone again.
    async fn mark_fleet_lost(&self) -> Error {
        let mark = self.stream(LOST_STREAM, DEFAULT_PARTITIONS, [json!({ "storage": "memory" }), json!({})]);
        let _ = self.configure_stream("CREATE", &mark).await;
        Error::fleet_lost()
    }

    async fn create_fleet<'a>(&self, find: impl Fn(&str) -> Option<&'a StreamConfig> + Copy) -> Result<()> {
        // One stream goes first, so that processes that start together agree on the number.
        let Some(count) = find(&FIRST_PARTITION.stream()).and_then(StreamConfig::partitions) else {
            let count = self.settings.partitions.unwrap_or(DEFAULT_PARTITIONS);
            let mut first = self.journal_stream(FIRST_PARTITION, count);
            first["metadata"][FLEET_KEY] = rand::random::<u64>().to_string().into();
            return self.configure_stream("CREATE", &first).await;
        };
        let journals = on_disk(count).map(|partition| self.journal_stream(partition, count));
        if self.create_missing(journals.chain(self.other_streams(count)), find).await? {
            return Ok(());
        }
        if find(Store::Registry.stream()).is_none() {
            return self.configure_stream("CREATE", &self.table_stream(Store::Registry, count)).await;
        }
        Box::pin(self.import_format_1(count)).await?;
        self.set_metadata(Store::Registry.stream(), count).await
    }

    /// Marks an existing stream as being in the present format, which older versions refuse.
    async fn set_metadata(&self, stream: &str, count: u8) -> Result<()> {
        let mut config = self.stream_config(stream).await?;
        config["metadata"][FORMAT_KEY] = FORMAT.to_string().into();
        config["metadata"][PARTITIONS_KEY] = count.to_string().into();
        self.configure_stream("UPDATE", &config).await
    }

    /// Makes a stream refuse all writes and purges for good, if there is such a stream.
    pub(crate) async fn seal_stream(&self, stream: &str) -> Result<()> {
        let seal = async {
            let mut config = self.stream_config(stream).await?;
            if config["sealed"] == true {
                return Ok(());
            }
            config["sealed"] = true.into();
            self.api::<Value>(format!("STREAM.UPDATE.{stream}"), &config).await.map(drop)
        };
        seal.await.or_else(|error| if error == Error::NoSuchStream { Ok(()) } else { Err(error) })
    }

    async fn stream_config(&self, stream: &str) -> Result<Value> {
        Ok(self.api::<Value>(format!("STREAM.INFO.{stream}"), &json!({})).await?["config"].take())
    }

    async fn create_missing<'a>(
        &self,
        wanted: impl Iterator<Item = Value>,
        find: impl Fn(&str) -> Option<&'a StreamConfig>,
    ) -> Result<bool> {
        let missing: Vec<_> = wanted.filter(|config| config["name"].as_str().and_then(&find).is_none()).collect();
        try_join_all(missing.iter().map(|config| self.configure_stream("CREATE", config))).await?;
        Ok(!missing.is_empty())
    }

    /// A server tells its clients no storage limit, but it refuses a stream that would not fit. So the cache is first
    /// created as large as can be, with that size noted on it, and the next step shrinks it.
    async fn size_cache<'a>(&self, count: u8, find: impl Fn(&str) -> Option<&'a StreamConfig>) -> Result<bool> {
        let mut cache = self.table_stream(Store::Cache, count);
        let mut configure = async |action, bytes: u64, capacity: u64| {
            (cache["max_bytes"], cache["metadata"][CAPACITY_KEY]) = (bytes.into(), capacity.to_string().into());
            self.configure_stream(action, &cache).await.map(|()| true)
        };
        let Some(stored) = find(Store::Cache.stream()) else {
            let mut capacity = AMPLE_CAPACITY;
            loop {
                match configure("CREATE", capacity, capacity).await {
                    Err(Error::Full(_)) if capacity > LEAST_CAPACITY => capacity = capacity / 4 * 3,
                    result => return result,
                }
            }
        };
        let capacity = stored.capacity().unwrap_or(AMPLE_CAPACITY);
        let bytes = CACHE_BYTES.min(capacity / 8);
        if stored.max_bytes <= bytes.cast_signed() { Ok(false) } else { configure("UPDATE", bytes, capacity).await }
    }

    /// Gives its first sequence. That comes from the clock, so that no sequence of a lost stream is used again.
    pub(crate) async fn create_quick_stream(&self, partition: PartitionId, count: u8) -> Result<u64> {
        let (mut config, first) = (self.journal_stream(partition, count), Timestamp::now().micros());
        (config["storage"], config["first_seq"]) = ("memory".into(), first.into());
        self.api::<Value>(format!("STREAM.CREATE.{}", partition.stream()), &config).await.map(|_| first)
    }

    /// Where a partition with no page is replayed from, if it has a stream.
    pub(crate) async fn first_sequence(&self, partition: PartitionId) -> Result<Option<u64>> {
        let info: Value = match self.api(format!("STREAM.INFO.{}", partition.stream()), &json!({})).await {
            Err(Error::NoSuchStream) => return Ok(None),
            info => info?,
        };
        let first = |part: &str| info[part]["first_seq"].as_u64().unwrap_or_default().max(1);
        // A late purge may have hit a stream in memory that began again. On disk, a gap is a loss and must show.
        Ok(Some(if partition.class == Class::Quick { first("config").max(first("state")) } else { first("config") }))
    }

    pub(crate) async fn delete_stream(&self, stream: &str) -> Result<()> {
        match self.api::<Value>(format!("STREAM.DELETE.{stream}"), &Value::Null).await {
            Err(Error::NoSuchStream) => Ok(()),
            deleted => deleted.map(drop),
        }
    }

    async fn configure_stream(&self, action: &str, config: &Value) -> Result<()> {
        let operation = format!("STREAM.{action}.{}", config["name"].as_str().unwrap_or_default());
        match self.api::<Value>(operation, config).await {
            Ok(_) | Err(Error::Conflict) => Ok(()),
            Err(Error::Full(why)) => Err(Error::Full(format!("{why}; JetStream needs both memory and file storage"))),
            Err(error) => Err(error),
        }
    }

    /// It has no limits: NATS would drop the oldest pages, needed or not. Its owner purges it instead.
    fn journal_stream(&self, partition: PartitionId, count: u8) -> Value {
        self.stream(
            (&partition.stream(), &partition.subject_prefix()),
            count,
            [synced(), json!({ "deny_delete": true })],
        )
    }

    /// All but the journal, the registry and the cache.
    fn other_streams(&self, count: u8) -> impl Iterator<Item = Value> {
        let blobs = [
            (blob_stream(Class::Quick), self.unsynced(synced())),
            (blob_stream(Class::Durable), synced()),
            (INDEX_STREAM, synced()),
            (ROWS_STREAM, synced()),
        ];
        let blobs =
            blobs.map(|(names, storage)| self.stream(names, count, [storage, json!({ "allow_rollup_hdrs": true })]));
        let tables = Store::ALL.into_iter().filter(|store| ![Store::Registry, Store::Cache].contains(store));
        blobs.into_iter().chain(tables.map(move |store| self.table_stream(store, count)))
    }

    fn table_stream(&self, store: Store, count: u8) -> Value {
        let memory = json!({ "storage": "memory" });
        let storage = match store {
            Store::Registry | Store::Data | Store::Files => synced(),
            Store::Presence => memory,
            Store::Limits => self.unsynced(memory),
            Store::Cache => self.unsynced(synced()),
        };
        let rows = json!({
            "max_msgs_per_subject": 1,
            "allow_msg_ttl": true,
            "allow_rollup_hdrs": true,
            "discard": "old",
            "republish": store.republish(),
        });
        self.stream((store.stream(), store.subject_prefix()), count, [storage, rows])
    }

    fn stream(&self, (name, prefix): (&str, &str), count: u8, settings: [Value; 2]) -> Value {
        let mut config = json!({
            "name": name,
            "subjects": [format!("{prefix}.>")],
            "num_replicas": self.replicas(),
            "allow_direct": true,
            "metadata": { FORMAT_KEY: FORMAT.to_string(), PARTITIONS_KEY: count.to_string() },
        });
        for (key, value) in settings.iter().filter_map(Value::as_object).flatten() {
            config[key] = value.clone();
        }
        config
    }

    /// NATS skips the fsync only for a stream with one copy.
    fn unsynced(&self, otherwise: Value) -> Value {
        if self.replicas() == 1 { json!({ "storage": "file", "persist_mode": "async" }) } else { otherwise }
    }

    fn replicas(&self) -> usize {
        self.settings.replicas.unwrap_or(if self.is_in_cluster() { 3 } else { 1 })
    }
}

fn synced() -> Value {
    json!({ "storage": "file" })
}

fn on_disk(count: u8) -> impl Iterator<Item = PartitionId> {
    PartitionId::all(count).filter(|partition| partition.class != Class::Quick)
}
