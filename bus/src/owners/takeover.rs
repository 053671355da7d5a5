//! Taking a partition: replaying its pages, and fencing its last owner.

use futures::{StreamExt, TryStreamExt, stream};
use toolfleet_partition::{Entry, Owner, Page, PageHeader, Replay, Settings};
use toolfleet_protocol::{Class, Timestamp};

use super::Context;
use crate::{
    Body, Error, Result,
    nats::{Stored, Write},
};

const PAGES_PER_READ: usize = 1000;
/// A read that brings less than this is near the end of the journal. Each page counts for a little besides its bytes.
const NEAR_THE_END: usize = 256 * 1024;

impl Context {
    pub(super) async fn take_over(&self, settings: Settings) -> Result<Owner> {
        let (bus, partition) = (&self.bus, self.partition);
        let (first, is_new) = match bus.first_sequence(partition).await? {
            Some(first) => (first, false),
            None if partition.class == Class::Quick => {
                (bus.create_quick_stream(partition, settings.partitions as u8).await?, true)
            }
            None => return Err(Error::Unavailable(format!("the stream {} is missing", partition.stream()))),
        };
        let last = bus.last(&partition.stream(), &partition.page_subject()).await?;
        let mut replay = match last.as_ref().map(|last| Page::decode(&last.payload)).transpose()?.flatten() {
            Some(Page { header, .. }) => self.start_replay(header).await?,
            None => Replay::from_floor(first),
        };
        let mut unseen = last;
        // The last owner goes on meanwhile, so that calls wait only for what follows.
        while self.replay_more(&mut replay, None, &mut unseen).await? > NEAR_THE_END {}
        if !self.membership.is_chosen(partition) {
            return Err(Error::Conflict);
        }
        let takeover = bus.store(&Write::new(partition.takeover_subject(), Default::default())).await?;
        while replay.next_page() < takeover {
            if self.replay_more(&mut replay, Some(takeover), &mut unseen).await? == 0 {
                // The copy that answered lags.
                let sequence = replay.next_page();
                let payload = bus.message(&partition.stream(), sequence).await?.ok_or(Error::Unconfirmed)?;
                apply(&mut replay, sequence, &payload, &mut unseen)?;
            }
        }
        if unseen.is_some() {
            // The page that told where to start was lost before it was synced.
            return Err(Error::Conflict);
        }
        if partition.class == Class::Quick && !is_new && !replay.has_pages() {
            // A cluster has lost this stream and begun it again. Readers must never meet a sequence twice.
            bus.delete_stream(&partition.stream()).await?;
            return Err(Error::Conflict);
        }
        Ok(replay.take_over(takeover, settings, Timestamp::now())?)
    }

    async fn start_replay(&self, header: PageHeader) -> Result<Replay> {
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
        // Past the cache of pages, which must hold none that may not be synced.
        let page = self.bus.message(&self.partition.stream(), header.checkpoint).await?.ok_or(Error::Unconfirmed)?;
        let checkpoint =
            Page::decode(&page)?.iter().flat_map(|page| &page.entries).rev().find_map(|entry| match entry {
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

    /// Replays the next few messages that are surely synced, and tells about how many bytes that was.
    async fn replay_more(
        &self,
        replay: &mut Replay,
        takeover: Option<u64>,
        unseen: &mut Option<Stored>,
    ) -> Result<usize> {
        let mut messages = self.bus.page(&self.partition.stream(), ">", replay.next_page(), PAGES_PER_READ).await?;
        // A page is sent only once the message before it has been acknowledged.
        let last_page = messages.iter().rfind(|message| !message.payload.is_empty()).map_or(0, |page| page.sequence);
        messages.retain(|message| message.sequence < takeover.unwrap_or(last_page));
        messages.iter().try_for_each(|message| apply(replay, message.sequence, &message.payload, unseen))?;
        Ok(messages.iter().map(|message| message.payload.len() + 2 * NEAR_THE_END / PAGES_PER_READ).sum())
    }
}

/// Clears `unseen` on meeting that very message.
fn apply(replay: &mut Replay, sequence: u64, payload: &[u8], unseen: &mut Option<Stored>) -> Result<()> {
    unseen.take_if(|unseen| unseen.sequence == sequence && unseen.payload == payload);
    Ok(replay.apply(sequence, payload)?)
}
