//! What a stream holds: its subjects, and where it begins and ends.

use std::{collections::BTreeMap, time::Instant};

use serde::Deserialize;
use serde_json::json;

use super::{Nats, jetstream};
use crate::Result;

pub struct Listing {
    /// When the stream and the connection were made. After a change in either, sequences may be used again.
    pub origin: (String, Option<Instant>),
    /// NATS takes this before the subjects.
    pub last_sequence: u64,
    /// NATS gives 100,000 subjects at a time. Those that shift between two such requests are missed.
    pub is_whole: bool,
    pub subjects: Vec<String>,
}

#[derive(Deserialize)]
struct Info {
    created: String,
    /// How many subjects match.
    #[serde(default)]
    total: usize,
    state: State,
}

#[derive(Deserialize)]
struct State {
    first_seq: u64,
    last_seq: u64,
    #[serde(default)]
    subjects: BTreeMap<String, u64>,
}

pub async fn list(nats: &Nats, stream: &str, filter: &str) -> Result<Listing> {
    let connected_since = nats.connected_since();
    let Info { created, mut total, state } = info(nats, stream, filter, 0).await?;
    let (mut subjects, mut offset) = (state.subjects, 0);
    let (is_whole, at_a_time) = (subjects.len() == total, subjects.len().max(1));
    while offset + at_a_time < total {
        offset += at_a_time;
        let more = info(nats, stream, filter, offset).await?;
        total = more.total;
        subjects.extend(more.state.subjects);
    }
    let subjects = subjects.into_keys().collect();
    Ok(Listing { origin: (created, connected_since), last_sequence: state.last_seq, is_whole, subjects })
}

/// The subjects in use that match `filter`.
pub async fn subjects(nats: &Nats, stream: &str, filter: &str) -> Result<Vec<String>> {
    Ok(list(nats, stream, filter).await?.subjects)
}

impl Listing {
    /// Where the listed stream begins now, unless its origin has changed.
    pub async fn first_sequence(&self, nats: &Nats, stream: &str) -> Result<Option<u64>> {
        let Info { created, state, .. } = info(nats, stream, "", 0).await?;
        Ok(((created, nats.connected_since()) == self.origin).then_some(state.first_seq))
    }
}

async fn info(nats: &Nats, stream: &str, filter: &str, offset: usize) -> Result<Info> {
    jetstream::api(nats, format!("STREAM.INFO.{stream}"), &json!({ "subjects_filter": filter, "offset": offset })).await
}
