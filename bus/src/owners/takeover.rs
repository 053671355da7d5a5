//! Taking a partition: replaying its pages, and fencing its last owner.

use futures::{StreamExt, TryStreamExt, stream};
use toolfleet_partition::{Entry, Owner, Page, PageHeader, Replay, Settings};
use toolfleet_protocol::{Class, Timestamp};

use super::Context;
use crate::{Body, Error, Result, nats::Write};

/// The most pages in one read. One that brings less than this, and than its bytes allow, has reached the end.
const PAGES_PER_READ: usize = 1000;
const NEAR_THE_END: usize = 256 * 1024;

impl Context {
    pub(super) async fn take_over(&self, settings: Settings) -> Result<Owner> {
        let (bus, partition) = (&self.bus, self.partition);
        let (mut replay, is_new) = match bus.first_sequence(&partition.stream()).await? {
            Some(first) => (self.start_replay(first).await?, false),
            None if partition.class == Class::Quick => {
                (Replay::from_floor(bus.create_quick_stream(partition, settings.partitions as u8).await?), true)
            }
            None => return Err(Error::Unavailable(format!("the stream {} is missing", partition.stream()))),
        };
        // The last owner goes on meanwhile, so that calls wait only for what follows.
        while self.replay_more(&mut replay, u64::MAX).await? > NEAR_THE_END {}
        if !self.membership.is_chosen(partition) {
            return Err(Error::Conflict);
        }
        let takeover = bus.store(&Write::new(partition.takeover_subject(), Default::default())).await?;
        while replay.next_page() < takeover {
            if self.replay_more(&mut replay, takeover).await? == 0 {
                // The copy that answered lags.
                let next = replay.next_page();
                replay.apply(next, &bus.message(&partition.stream(), next).await?.ok_or(Error::Unconfirmed)?)?;
            }
        }
        if partition.class == Class::Quick && !is_new && !replay.has_pages() {
            // A cluster has lost this stream and begun it again. Readers must never meet a sequence twice.
            bus.delete_stream(&partition.stream()).await?;
            return Err(Error::Conflict);
        }
        Ok(replay.take_over(takeover, settings, Timestamp::now())?)
    }

    /// `first` is the sequence at which the stream began.
    async fn start_replay(&self, first: u64) -> Result<Replay> {
        let last = self.bus.last(&self.partition.stream(), &self.partition.page_subject()).await?;
        let Some(Page { header, .. }) = last.map(|last| Page::decode(&last.payload)).transpose()?.flatten() else {
            return Ok(Replay::from_floor(first));
        };
        match self.load_checkpoint(header).await {
            Ok(Some(replay)) => return Ok(replay),
            Err(error) if error.may_pass() => return Err(error),
            Err(error) => tracing::warn!(partition = %self.partition, %error, "cannot use a checkpoint"),
            Ok(None) => {}
        }
        Ok(Replay::from_floor(header.floor))
    }

    async fn load_checkpoint(&self, header: PageHeader) -> Result<Option<Replay>> {
        if header.checkpoint < header.floor {
            return Ok(None);
        }
        let page = self.journal.pages.get(self.partition, header.checkpoint).await?;
        let checkpoint = page.entries.iter().rev().find_map(|entry| match entry {
            Entry::Checkpoint(checkpoint) if checkpoint.page >= header.floor => Some(checkpoint.clone()),
            _ => None,
        });
        let Some(checkpoint) = checkpoint else { return Ok(None) };
        let snapshot = self.bus.load(&Body::inline(checkpoint.snapshot.clone())).await?;
        let load = move || Replay::from_checkpoint(&checkpoint, &snapshot, header.horizon);
        let mut replay = tokio::task::spawn_blocking(load).await.map_err(Error::unavailable)??;
        let load_keys = |keys| async move { self.bus.load(&Body::inline(keys)).await };
        let mut keys = stream::iter(replay.missing_keys()).map(load_keys).buffered(4);
        while let Some(keys) = keys.try_next().await? {
            replay.load_keys(&keys)?;
        }
        Ok(Some(replay))
    }

    /// Replays the next few pages below `end`, and tells about how many bytes that was.
    async fn replay_more(&self, replay: &mut Replay, end: u64) -> Result<usize> {
        let mut pages = self.bus.page(&self.partition.stream(), ">", replay.next_page(), PAGES_PER_READ).await?;
        pages.retain(|page| page.sequence < end);
        pages.iter().try_for_each(|page| replay.apply(page.sequence, &page.payload))?;
        Ok(pages.iter().map(|page| page.payload.len() + 1 + NEAR_THE_END / PAGES_PER_READ).sum())
    }
}
