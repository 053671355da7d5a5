//! Going through stored calls. Streams read only forwards, so "newest first" steps back a window at a time.

use std::collections::BTreeMap;

use futures::{
    Stream, TryStreamExt,
    future::{self, try_join_all},
    stream,
};
use toolfleet_protocol::{Envelope, Slug, Tenant, Timestamp};

use super::{Entry, Lane, Shard};
use crate::{Bus, Error, LaneLoad, Result, nats::Stored};

/// The most entries that one step back may bring.
const WINDOW_ENTRIES: usize = 256;

/// What the subjects of calls can be searched by.
#[derive(Debug, Clone, Default)]
pub struct CallFilter {
    pub tool: Option<Slug>,
    pub tenant: Option<Tenant>,
    /// Only calls that began by waiting for approval.
    pub only_held: bool,
}

impl CallFilter {
    pub fn matches(&self, lane: &Lane) -> bool {
        self.tool.as_ref().is_none_or(|tool| *tool == lane.tool)
            && self.tenant.as_ref().is_none_or(|tenant| *tenant == lane.tenant)
    }
}

/// The stored calls that match a filter, newest first.
pub struct Listing {
    bus: Bus,
    shards: Vec<Backwards>,
}

struct Backwards {
    /// Its place in [`sources`].
    index: usize,
    shard: Shard,
    filter: String,
    first_sequence: u64,
    /// Everything from this sequence on has been read.
    read_down_to: u64,
    window: u64,
    /// Oldest first.
    unlisted: Vec<(u64, Envelope)>,
}

impl Bus {
    /// Starts at the newest call, or where [`Listing::cursor`] left off. Gives `None` for a cursor that is not one.
    pub async fn list(&self, filter: &CallFilter, cursor: Option<&str>) -> Result<Option<Listing>> {
        let Some(resume) = cursor.map_or(Some(None), |cursor| parse_cursor(cursor).map(Some)) else { return Ok(None) };
        let survey = self.fresh_survey().await?;
        let is_wanted = |(_, (shard, held)): &(usize, (Shard, bool))| {
            let mut lanes = survey.shards[shard].lanes.iter().map(|load| &load.lane);
            (*held || !filter.only_held) && lanes.any(|lane| lane.held == *held && filter.matches(lane))
        };
        let backwards = |(index, (shard, held)): (usize, (Shard, bool))| {
            let stored = &survey.shards[&shard].stream;
            let start = resume.as_ref().map_or(u64::MAX, |resume| resume.get(&index).copied().unwrap_or(0));
            Backwards {
                index,
                shard,
                filter: shard.entries(filter.tool.as_deref(), filter.tenant.as_deref(), held),
                first_sequence: stored.first_seq,
                read_down_to: if stored.messages == 0 { 0 } else { start.min(stored.last_seq + 1) },
                window: WINDOW_ENTRIES as u64,
                unlisted: Vec::new(),
            }
        };
        Ok(Some(Listing {
            bus: self.clone(),
            shards: sources().enumerate().filter(is_wanted).map(backwards).collect(),
        }))
    }

    /// The entries of a lane from its oldest unfinished call on. Some of the later ones may have finished.
    pub fn open_entries(&self, load: &LaneLoad) -> impl Stream<Item = Result<Entry>> + use<> {
        self.entries_from(load.lane.shard(), load.lane.entries(), load.acknowledged_to + 1)
    }

    /// When the first call of a lane's queue was accepted, or with `taken_too`, its first unfinished call.
    pub async fn oldest(&self, load: &LaneLoad, taken_too: bool) -> Result<Option<Timestamp>> {
        let after = if taken_too { load.acknowledged_to } else { load.delivered_to };
        let stored = self.first(&load.lane.shard().stream(), &load.lane.entries(), after + 1).await?;
        stored.map(|stored| Ok(Entry::read(stored.sequence, &stored.payload)?.envelope.accepted_at)).transpose()
    }

    pub(crate) fn entries_from(
        &self,
        shard: Shard,
        filter: String,
        from: u64,
    ) -> impl Stream<Item = Result<Entry>> + use<> {
        self.messages_from(shard, filter, from)
            .and_then(|stored| future::ready(Entry::read(stored.sequence, &stored.payload)))
    }

    pub(crate) fn messages_from(
        &self,
        shard: Shard,
        filter: String,
        from: u64,
    ) -> impl Stream<Item = Result<Stored>> + use<> {
        let bus = self.clone();
        let pages = stream::try_unfold(from, move |from| {
            let (bus, filter) = (bus.clone(), filter.clone());
            async move {
                let page = bus.page(&shard.stream(), &filter, from, WINDOW_ENTRIES).await?;
                let next = page.last().map(|last| last.sequence + 1);
                Ok::<_, Error>(next.map(|next| (stream::iter(page.into_iter().map(Ok)), next)))
            }
        });
        pages.try_flatten()
    }
}

impl Listing {
    pub async fn next(&mut self) -> Result<Option<Envelope>> {
        try_join_all(self.shards.iter_mut().map(|shard| shard.refill(&self.bus))).await?;
        let newest = self.shards.iter_mut().max_by_key(|shard| shard.unlisted.last().map(|(_, call)| call.accepted_at));
        Ok(newest.and_then(|shard| shard.unlisted.pop()).map(|(_, envelope)| envelope))
    }

    /// Where a later listing can go on, or `None` if nothing is left.
    pub fn cursor(&self) -> Option<String> {
        let position = |backwards: &Backwards| {
            let below = backwards.unlisted.last().map_or(backwards.read_down_to, |(sequence, _)| sequence + 1);
            (below > backwards.first_sequence).then(|| format!("{}-{below:x}", backwards.index))
        };
        Some(self.shards.iter().filter_map(position).collect::<Vec<_>>().join(".")).filter(|cursor| !cursor.is_empty())
    }
}

/// Where calls begin: among each shard's queue entries, or among its held calls.
fn sources() -> impl Iterator<Item = (Shard, bool)> {
    Shard::all().map(|shard| (shard, false)).chain(Shard::on_disk().map(|shard| (shard, true)))
}

fn parse_cursor(cursor: &str) -> Option<BTreeMap<usize, u64>> {
    let position = |text: &str| {
        let (index, below) = text.split_once('-')?;
        Some((index.parse().ok().filter(|index| *index < sources().count())?, u64::from_str_radix(below, 16).ok()?))
    };
    cursor.split('.').map(position).collect()
}

impl Backwards {
    async fn refill(&mut self, bus: &Bus) -> Result<()> {
        while self.unlisted.is_empty() && self.read_down_to > self.first_sequence {
            let from = self.read_down_to.saturating_sub(self.window).max(self.first_sequence);
            // NATS goes through all its subjects for each read with a wildcard. While entries are dense, sifting is quicker.
            let filter = if self.window <= WINDOW_ENTRIES as u64 { ">" } else { &self.filter };
            let mut messages = std::pin::pin!(bus.messages_from(self.shard, filter.into(), from));
            while self.unlisted.len() <= WINDOW_ENTRIES
                && let Some(stored) = messages.try_next().await?.filter(|stored| stored.sequence < self.read_down_to)
            {
                let mut tokens = self.filter.split('.').zip(stored.subject.split('.'));
                if tokens.all(|(wanted, token)| wanted == "*" || wanted == token) {
                    self.unlisted.push((stored.sequence, Entry::read(stored.sequence, &stored.payload)?.envelope));
                }
            }
            if self.unlisted.len() > WINDOW_ENTRIES {
                self.unlisted.clear();
                self.window /= 2;
                continue;
            }
            self.read_down_to = from;
            if self.unlisted.len() < WINDOW_ENTRIES / 4 {
                self.window = self.window.saturating_mul(4);
            }
            // An approved call is listed where it began.
            self.unlisted.retain(|(_, call)| call.approved.is_none());
        }
        Ok(())
    }
}
