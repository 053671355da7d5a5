//! Removes finished calls, oldest first, and never an unfinished one. Any number of sweepers may run at once.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, future};
use serde::{Deserialize, Serialize};
use toolfleet_protocol::{Class, Slug, Timestamp};

use super::{Room, Survey, blobs::BlobSweep, survey::ShardLoad};
use crate::{Bus, Error, Lane, Result, Shard, Store, Table};

/// How often each shard's progress is noted, and so how long past its age a call may stay stored.
const MARK_INTERVAL: Duration = Duration::from_secs(300);
/// How long NATS's own "no room" counts as a shortage.
const FULL_TIME: Duration = Duration::from_secs(2);
/// The most calls that one sweep removes one by one.
const SINGLY: usize = 2048;

pub struct Sweeper {
    bus: Bus,
    room: Room,
    marks: Table<Marks>,
    marked_at: Option<Instant>,
    blobs: BlobSweep,
    /// Lanes found empty at the last marking, and whether they have been closed since.
    empty_lanes: HashMap<Lane, bool>,
    /// Where removing calls one by one has got to in each shard.
    picked_to: HashMap<Shard, u64>,
}

/// Moments, each with a sequence below which all calls had finished by then.
#[derive(Default, Serialize, Deserialize)]
struct Marks(BTreeMap<Timestamp, u64>);

impl Sweeper {
    pub fn new(bus: Bus, room: Room) -> Self {
        let marks = bus.table(Store::Data, "marks");
        let (blobs, empty_lanes, picked_to) = Default::default();
        Self { bus, room, marks, marked_at: None, blobs, empty_lanes, picked_to }
    }

    /// Sweeps after each survey. `is_served` tells whether workers take a tool's calls, and so end its overdue ones.
    pub async fn run(mut self, is_served: impl Fn(&Slug) -> bool) {
        let mut surveys = self.bus.surveys();
        while surveys.changed().await.is_ok() {
            let Ok(survey) = surveys.borrow_and_update().clone() else { continue };
            if let Err(error) = self.sweep(&survey, &is_served).await {
                tracing::debug!(%error, "a sweep was cut short");
            }
            // A survey from before the sweep would have it remove as much again.
            surveys.mark_unchanged();
        }
    }

    async fn sweep(&mut self, survey: &Survey, is_served: &impl Fn(&Slug) -> bool) -> Result<()> {
        let server_is_full = self.bus.last_full.lock().is_some_and(|at| at.elapsed() < FULL_TIME);
        let at_least = if server_is_full { 0.25 } else { 0.0 };
        for (shard, load) in survey.shards.iter().filter(|(shard, _)| shard.class != Class::Keyed) {
            let excess = self.room.excess(survey, shard.class).max(at_least);
            if excess > 0.0 && load.stream.messages > 0 {
                self.make_room(*shard, load, excess).await?;
            }
        }
        for class in [Class::Quick, Class::Durable].into_iter().filter(|class| survey.blob_bytes(*class) > 0) {
            self.blobs.sweep(&self.bus, class, self.room.blob_excess(survey, class).max(at_least)).await?;
        }
        for load in survey.lanes().filter(|load| load.unfinished() > 0 && !is_served(&load.lane.tool)) {
            self.bus.end_overdue(load).await?;
        }
        let counted = survey.shards.values().all(|load| load.counted_to > 0 || load.stream.messages == 0);
        if counted && self.marked_at.is_none_or(|at| at.elapsed() > MARK_INTERVAL) {
            self.marked_at = Some(Instant::now());
            for (shard, load) in survey.shards.iter().filter(|(_, load)| load.stream.messages > 0) {
                self.remove_aged(*shard, load).await?;
            }
            self.close_empty_lanes(survey).await?;
        }
        Ok(())
    }

    /// Removes about the oldest `share` of a shard's finished calls, in the cheapest way that spares the unfinished.
    async fn make_room(&mut self, shard: Shard, load: &ShardLoad, share: f64) -> Result<()> {
        let (stream, stored) = (shard.stream(), &load.stream);
        let queued: u64 = load.lanes.iter().map(|lane| lane.queued).sum();
        let to_remove = (stored.messages.saturating_sub(queued) as f64 * share).ceil() as u64;
        // Earlier sweeps may have left a few old calls, and a gap after them: count back from the end.
        let cut = (stored.last_seq + 1 + to_remove).saturating_sub(stored.messages).min(load.counted_to + 1);
        let floors = self.floors(load).await?;
        let floor = floors.values().copied().min().unwrap_or(u64::MAX);
        self.bus.purge(&stream, None, Some(cut.min(floor))).await?;
        if floor >= cut {
            return Ok(());
        }
        for lane in load.lanes.iter().map(|load| &load.lane) {
            let below = floors.get(lane).map_or(cut, |floor| cut.min(*floor));
            if below > floor {
                self.bus.purge(&stream, Some(&lane.everything()), Some(below)).await?;
            }
        }
        self.remove_singly(shard, floor, cut).await
    }

    /// Removes finished calls that lie behind an unfinished one of their own lane.
    async fn remove_singly(&mut self, shard: Shard, floor: u64, cut: u64) -> Result<()> {
        let bus = &self.bus;
        let from = self.picked_to.remove(&shard).unwrap_or(floor);
        let entries = bus.entries_from(shard, shard.entries(None, None), from);
        let old = entries.try_take_while(|entry| future::ready(Ok(entry.sequence < cut))).take(SINGLY);
        let remove = old.map_ok(|entry| async move {
            match bus.head(&entry.envelope).await {
                Ok(head) => match head.ending() {
                    Some(ending) => bus.forget(&entry.envelope, ending).await.map(|()| entry.sequence),
                    None => Ok(entry.sequence),
                },
                Err(Error::Gone) => Ok(entry.sequence),
                Err(error) => Err(error),
            }
        });
        let seen: Vec<u64> = remove.try_buffered(32).try_collect().await?;
        if let Some(last) = seen.get(SINGLY - 1) {
            self.picked_to.insert(shard, last + 1);
        }
        Ok(())
    }

    /// The sequence of the oldest unfinished call of each lane that has one.
    async fn floors(&self, load: &ShardLoad) -> Result<HashMap<Lane, u64>> {
        let mut floors = HashMap::new();
        for load in load.lanes.iter().filter(|load| load.unfinished() > 0) {
            let lane = &load.lane;
            if let Some(oldest) =
                self.bus.first(&lane.shard().stream(), &lane.entries(), load.acknowledged_to + 1).await?
            {
                floors.insert(lane.clone(), oldest.sequence);
            }
        }
        Ok(floors)
    }

    /// Notes how far calls have finished, and removes those that had finished when their time to be kept began.
    async fn remove_aged(&self, shard: Shard, load: &ShardLoad) -> Result<()> {
        let floor = self.floors(load).await?.into_values().fold(load.counted_to + 1, u64::min);
        let (now, mut aged_below) = (Timestamp::now(), None);
        let mark = |marks: Option<Marks>| {
            let mut aged = marks.unwrap_or_default().0;
            // Marks beyond the floor are from before the stream was lost and made anew.
            aged.retain(|_, sequence| *sequence <= floor);
            let mut marks = aged.split_off(&(now - shard.class.kept_for()));
            aged_below = aged.into_values().max();
            if marks.last_key_value().is_none_or(|(at, sequence)| *sequence < floor && now - *at > MARK_INTERVAL / 2) {
                marks.insert(now, floor);
            }
            Ok::<_, Error>(Some(Marks(marks)))
        };
        self.marks.update(&shard.stream(), mark).await?;
        match aged_below {
            Some(below) => self.bus.purge(&shard.stream(), None, Some(below)).await,
            None => Ok(()),
        }
    }

    /// Closes lanes that have had nothing stored for a while, and opens again any that got a call as it closed.
    async fn close_empty_lanes(&mut self, survey: &Survey) -> Result<()> {
        let before = std::mem::take(&mut self.empty_lanes);
        let is_empty =
            async |lane: &Lane| Ok::<_, Error>(self.bus.last(&lane.shard().stream(), &lane.entries()).await?.is_none());
        for (lane, _) in before.iter().filter(|(_, closed)| **closed) {
            if !is_empty(lane).await? {
                self.bus.open_lane(lane).await?;
            }
        }
        for lane in survey.lanes().filter(|load| load.unfinished() == 0).map(|load| &load.lane) {
            if is_empty(lane).await? {
                let close = before.contains_key(lane);
                if close {
                    self.bus.close_lane(lane).await?;
                }
                self.empty_lanes.insert(lane.clone(), close);
            }
        }
        Ok(())
    }
}
