//! Clears the queues that no worker serves of calls that have ended or are overdue.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future};
use toolfleet_protocol::Events;

use super::LaneLoad;
use crate::{Bus, Delivery, Entry, Error, Head, Result};

/// The most calls that one lane is cleared of per sweep.
const PER_SWEEP: usize = 2048;

impl Bus {
    /// Works from the front of the lane. An overdue call behind a live one is ended by whoever reads it.
    pub(super) async fn end_overdue(&self, load: &LaneLoad) -> Result<()> {
        let lane = &load.lane;
        let has_ended = |entry: Entry| async move { Ok(self.settled_head(&entry.envelope).await?.ending().is_some()) };
        let Some(oldest) = self.first(&lane.shard().stream(), &lane.entries(), load.acknowledged_to + 1).await? else {
            return Ok(());
        };
        if !has_ended(Entry::read(oldest.sequence, &oldest.payload)?).await? {
            return Ok(());
        }
        let ended = self.open_entries(load).take(PER_SWEEP).map_ok(has_ended).try_buffered(64);
        let ended: Vec<bool> = ended.try_take_while(|ended| future::ready(Ok(*ended))).try_collect().await?;
        let (mut pull, mut deliveries) = (self.pull_from(lane).await?, Vec::new());
        pull.ask(ended.len().max(1), Duration::ZERO).await?;
        while let Some(delivery) = pull.next().await? {
            deliveries.push(Ok(delivery));
        }
        futures::stream::iter(deliveries).try_for_each_concurrent(64, |delivery| self.clear(delivery)).await
    }

    async fn clear(&self, delivery: Delivery) -> Result<()> {
        match self.settled_head(&delivery.entry.envelope).await {
            Ok(head) if head.ending().is_none() => {
                // A second delivery with an empty log would count as an attempt.
                if let Head::Entry { sequence } = head
                    && !delivery.entry.envelope.is_held()
                {
                    let _ = self.append(&delivery.entry.envelope, sequence, &head.state(), Events::default()).await;
                }
                delivery.put_back(Duration::ZERO).await;
            }
            Ok(_) | Err(Error::Gone) => delivery.acknowledge().await,
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
