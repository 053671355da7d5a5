//! Removes calls whose time to be kept is up.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use toolfleet_protocol::Timestamp;

use super::survey::ShardLoad;
use crate::{Bus, Result, Shard, Store, Versioned};

/// How often in the time to be kept a shard's progress is noted. A call may stay two such intervals longer.
const MARKS: u32 = 100;

/// Moments, each with a sequence below which all calls had finished by then.
type Marks = BTreeMap<Timestamp, u64>;

#[derive(Default)]
pub struct Ageing {
    swept_at: HashMap<Shard, Instant>,
}

impl Ageing {
    pub async fn sweep(&mut self, bus: &Bus, shard: Shard, load: &ShardLoad, kept_for: Duration) -> Result<()> {
        let interval = kept_for / MARKS;
        let is_due = self.swept_at.get(&shard).is_none_or(|at| at.elapsed() >= interval);
        if !is_due || load.stream.messages == 0 || load.counted_to == 0 {
            return Ok(());
        }
        self.swept_at.insert(shard, Instant::now());
        let floor = bus.floors(load, load).await?.into_values().fold(load.counted_to + 1, u64::min);
        let (table, stream, now) = (bus.table::<Marks>(Store::Data, "marks"), shard.stream(), Timestamp::now());
        let Versioned { revision, row } = table.get(&stream).await?;
        let mut aged = row.unwrap_or_default();
        // Marks beyond the floor are from before the stream was lost and made anew.
        aged.retain(|_, sequence| *sequence <= floor);
        let mut marks = aged.split_off(&(now - kept_for));
        // Before the marks are written, which a full disk would refuse.
        if let Some(below) = aged.into_values().max() {
            bus.purge(&stream, None, Some(below)).await?;
        }
        if marks.last_key_value().is_none_or(|(at, sequence)| *sequence < floor && now - *at >= interval / 2) {
            marks.insert(now, floor);
            table.swap(&stream, revision, Some(&marks), None).await?;
        }
        Ok(())
    }
}
