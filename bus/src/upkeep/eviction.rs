//! Removes a shard's finished calls early when room is short, those that ended first going first.

use std::collections::VecDeque;

use futures::{StreamExt, TryStreamExt, future};

use super::survey::ShardLoad;
use crate::{Bus, Lane, Record, Result, Shard};

/// Work is done in steps of this fraction of a stream, since every purge has NATS count its backlogs again.
const STEPS: u64 = 16;
/// The most records that one sweep goes through to remove calls one by one.
const SINGLY: usize = 4096;

#[derive(Default)]
pub struct Eviction {
    /// The shard as it was, a step apart. It tells which old calls ended only lately, and so should stay.
    history: VecDeque<ShardLoad>,
    /// Where the last whole round cut the stream.
    cut: u64,
    /// Removing calls one by one has got to this sequence.
    picked_to: u64,
}

impl Eviction {
    /// Removes about `share` of the finished calls. If that is `urgent`, also those that have only just ended.
    pub async fn sweep(&mut self, bus: &Bus, shard: Shard, load: &ShardLoad, share: f64, urgent: bool) -> Result<()> {
        let (stream, stored) = (shard.stream(), &load.stream);
        let step = stored.messages / STEPS;
        self.remember(load, step);
        let queued: u64 = load.lanes.iter().map(|lane| lane.queued).sum();
        let to_keep = (stored.messages.saturating_sub(queued) as f64 * (1.0 - share)) as u64;
        let cut = (stored.last_seq.saturating_sub(to_keep)).min(load.counted_to) + 1;
        if share == 0.0 || stored.messages == 0 || (cut <= self.cut + step && !urgent) {
            return Ok(());
        }
        self.history.retain(|past| past.counted_to + 1 >= cut);
        let past = self.history.front().filter(|_| !urgent).unwrap_or(load);
        let floors = bus.floors(load, past).await?;
        let floor = floors.values().copied().fold(cut, u64::min);
        if floor > stored.first_seq {
            bus.purge(&stream, None, Some(floor)).await?;
        }

        // An unfinished call at the front is in the way of other lanes' calls, and may be of later ones in its own.
        if cut - floor > step || (urgent && cut > floor) {
            // A lane shares its subjects with that of the tool's held calls.
            let floor_of = |lane: &Lane| {
                [false, true].into_iter().filter_map(|held| floors.get(&Lane { held, ..lane.clone() })).min().copied()
            };
            for lane in load.lanes.iter().map(|load| &load.lane) {
                let below = floor_of(lane).map_or(cut, |floor| cut.min(floor));
                if below > floor {
                    bus.purge(&stream, Some(&lane.everything()), Some(below)).await?;
                }
            }
            let overtaken_by =
                past.lanes.iter().filter_map(|load| load.delivered_to.checked_sub(floor_of(&load.lane)?));
            if (urgent || overtaken_by.max() > Some(step)) && !self.remove_singly(bus, shard, cut).await? {
                return Ok(());
            }
        }
        self.cut = cut;
        Ok(())
    }

    fn remember(&mut self, load: &ShardLoad, step: u64) {
        if load.stream.last_seq + 1 < self.cut.max(self.picked_to) {
            // The stream was lost and made anew.
            *self = Self::default();
        }
        self.history.retain(|past| (load.stream.first_seq..=load.stream.last_seq).contains(&past.counted_to));
        if self.history.back().is_none_or(|last| load.counted_to > last.counted_to + step) {
            self.history.push_back(load.clone());
        }
    }

    /// Removes each call whose ending comes before `cut`. Tells whether it got that far.
    async fn remove_singly(&mut self, bus: &Bus, shard: Shard, cut: u64) -> Result<bool> {
        let records = bus.messages_from(shard, shard.logs(), self.picked_to);
        let old = records.try_take_while(|stored| future::ready(Ok(stored.sequence < cut))).take(SINGLY);
        let remove = old.map_ok(|stored| async move {
            if Record::read(&stored)?.is_ending() {
                let call = format!("{}*", stored.subject.trim_end_matches("log"));
                bus.purge(&shard.stream(), Some(&call), Some(stored.sequence + 1)).await?;
            }
            Ok(stored.sequence)
        });
        let (mut passed, mut count) = (std::pin::pin!(remove.try_buffered(8)), 0);
        while let Some(sequence) = passed.try_next().await? {
            (self.picked_to, count) = (sequence + 1, count + 1);
        }
        Ok(count < SINGLY)
    }
}
