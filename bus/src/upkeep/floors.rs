//! Where the unfinished calls of a shard begin. Nothing from there on may be removed in bulk.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, future, stream};
use toolfleet_protocol::Class;

use super::survey::ShardLoad;
use crate::{Bus, Lane, Result};

impl Bus {
    /// For each lane that has one, the sequence of the oldest call that is unfinished `now` or was in the `past`.
    pub(super) async fn floors(&self, now: &ShardLoad, past: &ShardLoad) -> Result<HashMap<Lane, u64>> {
        let past: HashMap<_, _> = past.lanes.iter().map(|load| (&load.lane, load)).collect();
        let mut lanes = Vec::new();
        for load in now.lanes.iter() {
            let before = past.get(&load.lane);
            let is_idle = load.unfinished() == 0 && before.is_some_and(|before| before.unfinished() == 0);
            // A lane's count comes from a replica that may lag, which is good enough only for calls that can be resent.
            if !(is_idle && load.lane.class == Class::Quick) {
                let acknowledged_to = before.map_or(0, |before| before.acknowledged_to.min(load.acknowledged_to));
                lanes.push((load.lane.clone(), acknowledged_to));
            }
        }
        let floor = |(lane, acknowledged_to): (Lane, u64)| async move {
            let oldest = self.first(&lane.shard().stream(), &lane.entries(), acknowledged_to + 1).await?;
            Ok(oldest.map(|oldest| (lane, oldest.sequence)))
        };
        stream::iter(lanes).map(floor).buffer_unordered(32).try_filter_map(future::ok).try_collect().await
    }
}
