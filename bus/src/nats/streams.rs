//! Every stream that toolfleet keeps, and its settings.

use futures::future::try_join_all;
use serde_json::{Value, json};
use toolfleet_protocol::{Class, Timestamp};

use crate::{Bus, Error, Result, Shard, Store};

/// The version of all that is stored: subjects, heads and table rows. Each stream carries it as metadata.
const FORMAT: u32 = 1;
/// Earlier servers can lose queued messages.
const OLDEST_SERVER: (u32, u32, u32) = (2, 12, 5);
const CACHE_BYTES: u64 = 256 << 20;

/// The stream for the large bodies of a class's calls, and the start of its subjects.
pub fn blob_stream(class: Class) -> (&'static str, &'static str) {
    match class {
        Class::Quick => ("TF_QUICK_BLOBS", "tf.quick_blob"),
        Class::Durable | Class::Keyed => ("TF_BLOBS", "tf.blob"),
    }
}

impl Bus {
    /// Creates the streams that are not among `existing`, given as name and stored format. Tells if there were any.
    pub(crate) async fn create_missing_streams(&self, existing: &[(&str, Option<u32>)]) -> Result<bool> {
        if let Some((name, Some(format))) = existing.iter().find(|(_, format)| *format > Some(FORMAT)) {
            let advice = format!("this toolfleet reads format {FORMAT}, so upgrade it");
            return Err(Error::Unsuitable(format!("the stream {name} is stored in format {format}; {advice}")));
        }
        let server = self.client.server_info();
        let replicas = self.replicas.unwrap_or(if server.cluster.is_some() { 3 } else { 1 });
        let mut missing = configurations(replicas);
        missing.retain(|config| !existing.iter().any(|(name, _)| config["name"] == *name));
        let create = |config: Value| async move {
            match self
                .api::<Value>(format!("STREAM.CREATE.{}", config["name"].as_str().unwrap_or_default()), &config)
                .await
            {
                Ok(_) | Err(Error::Conflict) => Ok(()),
                Err(Error::Full(why)) => {
                    Err(Error::Full(format!("{why}; JetStream needs both memory and file storage")))
                }
                Err(error) => Err(error),
            }
        };
        Ok(!try_join_all(missing.into_iter().map(create)).await?.is_empty())
    }

    pub(crate) fn check_server(&self) -> Result<()> {
        let server = self.client.server_info();
        let mut numbers = server.version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
        let mut next = || numbers.next().unwrap_or(0);
        if (next(), next(), next()) < OLDEST_SERVER {
            let (version, (major, minor, patch)) = (&server.version, OLDEST_SERVER);
            let advice = format!("upgrade it to {major}.{minor}.{patch} or later");
            return Err(Error::Unsuitable(format!("nats-server {version} is too old and can lose calls: {advice}")));
        }
        if !server.jetstream && server.cluster.is_none() {
            return Err(Error::Unsuitable("JetStream is off on this NATS server: start it with `-js`".into()));
        }
        Ok(())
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
            "metadata": { "toolfleet_format": FORMAT.to_string() },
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
            Store::Registry | Store::Data => [synced.clone(), json!({})],
            Store::Presence => [memory.clone(), json!({})],
            Store::Limits => [unsynced(&memory), json!({})],
            Store::Cache => [unsynced(&synced), json!({ "max_bytes": CACHE_BYTES, "discard": "old" })],
        };
        stream(store.stream(), store.subject_prefix(), &[&rows, &settings[0], &settings[1]])
    });
    calls.chain(blobs).chain(tables).collect()
}
