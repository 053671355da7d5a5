//! Turning the messages of format 1 into entries of the journal. A call is in memory only until its ending is read.

use std::{mem, sync::Arc};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use toolfleet_partition::{Entry, Record, Trail};
use toolfleet_protocol::{
    Call, CallId, Effect, Envelope, Event, Events, Slug, Status, Timestamp,
    lifecycle::{Policy, State},
};

use super::{
    PATIENCE,
    reader::{Kind, Message},
    writer::PageWriter,
};
use crate::{
    Body, Bus, Error, PartitionId, Result,
    calls::{TenantKey, TenantKeys, codec},
    nats::persist,
};

/// For a tool that has left the catalog.
const DEFAULT_ATTEMPTS: u32 = 3;
const CACHED_ENDING: &[u8] = b"\"cached\":true}\n";

pub struct Converter {
    bus: Bus,
    partitions: u8,
    /// Only for the partitions that are not complete yet.
    writers: Vec<PageWriter>,
    keys: TenantKeys,
    /// The attempts that each tool allows.
    tools: FxHashMap<Slug, u32>,
    /// By the hash of the id, as an owner keeps them.
    unfinished: FxHashMap<u64, Box<Log>>,
    calls: u64,
}

struct Log {
    id: CallId,
    tool: Slug,
    key: Arc<TenantKey>,
    policy: Policy,
    writer: usize,
    state: State,
    trail: Trail,
    /// The events of records that are being merged into one.
    merged: Vec<u8>,
}

impl Converter {
    pub async fn new(bus: &Bus, partitions: u8, writers: Vec<PageWriter>) -> Result<Self> {
        let (keys, (tools, unfinished)) = (TenantKeys::open(bus).await?, Default::default());
        Ok(Self { bus: bus.clone(), partitions, writers, keys, tools, unfinished, calls: 0 })
    }

    pub async fn add(&mut self, Message { id, sequence, at, body, kind }: Message) -> Result<()> {
        self.keep_alive().await?;
        let mut state = match kind {
            Kind::Accepted(call) => return self.accept(call, &body).await,
            Kind::Record(state) => state,
        };
        // Format 1 removed old messages from the front, so the end of a log may have outlived its call.
        let Some(log) = self.unfinished.get_mut(&id.hash()).filter(|log| log.id == id) else { return Ok(()) };
        let (writer, is_ending) = (&mut self.writers[log.writer], state.status == Status::Finished);
        // An ending lists the page of every record, and has to fit in a page itself.
        let is_too_long = log.trail.pages.len() > writer.largest_page() / 16;
        let fits = log.merged.len() + body.held_bytes() < writer.largest_page() / 8;
        if is_too_long && fits && body.is_inline() && state == log.state {
            log.merged.extend_from_slice(body.as_stored());
            return Ok(());
        }
        state.cached = is_ending && log.policy.effect == Effect::Read && is_cached(&self.bus, &body).await?;
        log.append_merged(writer, at).await?;
        log.append(writer, sequence, at, state, &body).await?;
        if is_ending {
            self.unfinished.remove(&id.hash());
        }
        Ok(())
    }

    /// Treats the calls that were running as those of a lost worker, and completes the partitions. Gives a count of all.
    pub async fn finish(mut self) -> Result<u64> {
        for mut log in mem::take(&mut self.unfinished).into_values() {
            self.keep_alive().await?;
            let (writer, now) = (&mut self.writers[log.writer], Timestamp::now());
            log.append_merged(writer, now).await?;
            if log.state.status == Status::Running {
                let (state, events) = log.after_lost_worker();
                log.append(writer, 0, now, state, &Body::inline(events)).await?;
            }
        }
        for writer in self.writers {
            writer.finish().await?;
        }
        Ok(self.calls)
    }

    async fn keep_alive(&mut self) -> Result<()> {
        // Others watch all partitions, so one is enough.
        self.writers[0].keep_alive().await
    }

    async fn accept(&mut self, mut call: Box<Envelope>, arguments: &Body) -> Result<()> {
        let (id, partition) = (call.id, PartitionId::of(call.id, self.partitions));
        let Some(writer) = self.writers.iter().position(|writer| writer.partition == partition) else { return Ok(()) };
        if self.unfinished.contains_key(&id.hash()) {
            tracing::error!(call = %id, "a call is left out, since an unfinished one has a similar id");
            return Ok(());
        }
        let (tool, max_attempts) = self.tool(&call.tool).await?;
        let (key, policy) = (self.keys.create(&call.tenant).await?, Policy { effect: call.effect, max_attempts });
        call.max_attempts = max_attempts;
        let accept = codec::encode_accept(&key, &call, arguments, call.accepted_at)?;
        let start = self.writers[writer].push(&Entry::Accept(accept)).await?;
        let (state, trail) = (State::default(), Trail { start, carried: 0, pages: Vec::new() });
        let log = Log { id, tool, key, policy, writer, state, trail, merged: Vec::new() };
        self.unfinished.insert(id.hash(), Box::new(log));
        self.calls += 1;
        Ok(())
    }

    /// Gives one copy of the slug for all its calls, and the attempts that the tool allows.
    async fn tool(&mut self, slug: &Slug) -> Result<(Slug, u32)> {
        if let Some((slug, attempts)) = self.tools.get_key_value(slug) {
            return Ok((slug.clone(), *attempts));
        }
        let catalog = self.bus.catalog();
        let listed = persist(PATIENCE, || catalog.get(slug)).await?.row;
        let attempts = listed.map_or(DEFAULT_ATTEMPTS, |listed| listed.definition.attempts.get());
        self.tools.insert(slug.clone(), attempts);
        Ok((slug.clone(), attempts))
    }
}

impl Log {
    /// `sequence` is the one that format 1's cursors name the record by, or 0. It is kept as the record's nonce.
    async fn append(
        &mut self,
        writer: &mut PageWriter,
        sequence: u64,
        at: Timestamp,
        state: State,
        events: &Body,
    ) -> Result<()> {
        let record = Record {
            id: self.id,
            place: self.trail.last_place() + 1,
            at,
            state,
            nonce: sequence,
            lease_seconds: 0,
            events: codec::encode_events(&self.key, (self.id, &self.tool), &state, events),
            blob_bytes: events.blob_bytes(),
            trail: (state.status == Status::Finished).then(|| self.trail.clone()),
        };
        self.trail.pages.push(writer.push(&Entry::Record(record)).await?);
        self.state = state;
        Ok(())
    }

    async fn append_merged(&mut self, writer: &mut PageWriter, at: Timestamp) -> Result<()> {
        let events = mem::take(&mut self.merged);
        if events.is_empty() {
            return Ok(());
        }
        self.append(writer, 0, at, self.state, &Body::inline(events.into())).await
    }

    fn after_lost_worker(&self) -> (State, Bytes) {
        let Some(error) = self.policy.after_lost_worker(self.state.attempts) else {
            return (State { status: Status::Queued, ..self.state }, Bytes::new());
        };
        let ending = Call::new(self.id, self.tool.clone(), Status::Finished, self.state.attempts);
        let ending = Call { error: Some(error), ..ending };
        (State::of_ending(&ending), Events::of(&Event::Finished(ending)).into())
    }
}

/// Format 1 tells that only in the `finished` event, as its last field.
async fn is_cached(bus: &Bus, events: &Body) -> Result<bool> {
    let Some(parts) = bus.parts(events)? else { return Ok(events.as_stored().ends_with(CACHED_ENDING)) };
    let (start, mut end) = (parts.size().saturating_sub(CACHED_ENDING.len()), Vec::new());
    while start + end.len() < parts.size() {
        match parts.read(start + end.len()).await {
            Err(Error::Gone) => return Ok(false),
            bytes => end.extend_from_slice(&bytes?),
        }
    }
    Ok(end == CACHED_ENDING)
}
