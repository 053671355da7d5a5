//! Every stream that toolfleet keeps, and its settings.

use std::collections::HashMap;

use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use toolfleet_protocol::{Class, Timestamp};

use crate::{Bus, Error, Result, Shard, Store};

/// The version of all that is stored: subjects, heads and table rows. Each stream carries it as metadata.
const FORMAT: u64 = 1;
const FORMAT_KEY: &str = "toolfleet_format";
const CAPACITY_KEY: &str = "toolfleet_capacity";
const CACHE_BYTES: u64 = 256 << 20;
/// A server that can store this much has room for the default bounds.
const AMPLE_CAPACITY: u64 = 20 << 30;
const LEAST_CAPACITY: u64 = 1 << 20;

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
    metadata: HashMap<String, String>,
}

impl StreamConfig {
    /// How much the server may store on disk, if that was found to be short. Only the cache's stream tells.
    pub fn capacity(&self) -> Option<u64> {
        self.number(CAPACITY_KEY).filter(|capacity| *capacity < AMPLE_CAPACITY)
    }

    fn number(&self, key: &str) -> Option<u64> {
        self.metadata.get(key)?.parse().ok()
    }
}

impl Bus {
    /// Takes one step towards having every stream as it should be. Tells whether there was one to take.
    pub(crate) async fn repair_streams(&self, existing: &[&StreamConfig]) -> Result<bool> {
        if let Some(newer) = existing.iter().find(|stream| stream.number(FORMAT_KEY) > Some(FORMAT)) {
            let (name, advice) = (&newer.name, format!("this toolfleet reads format {FORMAT}, so upgrade it"));
            return Err(Error::Unsuitable(format!("the stream {name} is stored in a newer format; {advice}")));
        }
        let find = |config: &Value| existing.iter().find(|stream| config["name"] == stream.name);
        let mut wanted = configurations(self.replicas.unwrap_or(if self.is_in_cluster() { 3 } else { 1 }));
        let mut cache = wanted.extract_if(.., |config| config["name"] == Store::Cache.stream()).next().expect("listed");
        wanted.retain(|config| find(config).is_none());
        if !wanted.is_empty() {
            return try_join_all(wanted.iter().map(|config| self.configure_stream("CREATE", config)))
                .await
                .map(|_| true);
        }
        let Some(stored) = find(&cache) else { return self.measure_capacity(cache).await.map(|()| true) };
        let capacity = stored.capacity().unwrap_or(AMPLE_CAPACITY);
        let cache_bytes = CACHE_BYTES.min(capacity / 8);
        if stored.max_bytes <= cache_bytes.cast_signed() {
            return Ok(false);
        }
        (cache["max_bytes"], cache["metadata"][CAPACITY_KEY]) = (cache_bytes.into(), capacity.to_string().into());
        self.configure_stream("UPDATE", &cache).await.map(|()| true)
    }

    /// A server tells its clients no storage limit, but it refuses a stream that would not fit. So the cache is first
    /// created as large as can be, with that size noted on it, and the next step shrinks it.
    async fn measure_capacity(&self, mut cache: Value) -> Result<()> {
        let mut capacity = AMPLE_CAPACITY;
        loop {
            (cache["max_bytes"], cache["metadata"][CAPACITY_KEY]) = (capacity.into(), capacity.to_string().into());
            match self.configure_stream("CREATE", &cache).await {
                Err(Error::Full(_)) if capacity > LEAST_CAPACITY => capacity = capacity / 4 * 3,
                result => return result,
            }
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
}

fn configurations(replicas: usize) -> Vec<Value> {
    let synced = json!({ "storage": "file" });
    let memory = json!({ "storage": "memory" });
    // NATS skips the fsync only for a stream with one copy.
    let unsynced = |otherwise: &Value| match replicas {
        1 => json!({ "storage": "file", "persist_mode": "async" }),
        _ => otherwise.clone(),
    };
    let stream = |name: &str, prefix: &str, settings: &[&Value]| {
        let mut config = json!({
            "name": name,
            "subjects": [format!("{prefix}.>")],
            "num_replicas": replicas,
            "allow_direct": true,
            "allow_rollup_hdrs": true,
            "metadata": { FORMAT_KEY: FORMAT.to_string() },
        });
        for (key, value) in settings.iter().filter_map(|settings| settings.as_object()).flatten() {
            config[key] = value.clone();
        }
        config
    };

    // No limits are set on calls: NATS would drop the oldest, finished or not. The sweeper removes them instead.
    let calls = Shard::all().map(|shard| {
        let log = json!({ "max_consumers": 1_000_000, "republish": shard.republish() });
        let class = match shard.class {
            // A restart loses this stream. Starting from the clock keeps the next one from reusing its sequences.
            Class::Quick => json!({ "storage": "memory", "first_seq": Timestamp::now().micros() }),
            Class::Durable | Class::Keyed => json!({ "storage": "file", "allow_atomic": true }),
        };
        stream(&shard.stream(), &shard.subject_prefix(), &[&log, &class])
    });
    let blobs = [(Class::Quick, unsynced(&synced)), (Class::Durable, synced.clone())].map(|(class, storage)| {
        let (name, prefix) = blob_stream(class);
        stream(name, prefix, &[&storage])
    });
    let tables = Store::ALL.map(|store| {
        let rows = json!({ "max_msgs_per_subject": 1, "allow_msg_ttl": true, "republish": store.republish() });
        let settings = match store {
            Store::Registry | Store::Data | Store::Files => [synced.clone(), json!({})],
            Store::Presence => [memory.clone(), json!({})],
            Store::Limits => [unsynced(&memory), json!({})],
            Store::Cache => [unsynced(&synced), json!({ "discard": "old" })],
        };
        stream(store.stream(), store.subject_prefix(), &[&rows, &settings[0], &settings[1]])
    });
    calls.chain(blobs).chain(tables).collect()
}
