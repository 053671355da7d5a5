//! Removing the large bodies of calls that are no longer kept. One gateway does that for the fleet.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use toolfleet_partition::{Answer, OwnerRequest};
use toolfleet_protocol::{CallId, Class, Timestamp};

use super::{blob_positions::BlobPositions, membership::Membership};
use crate::{
    Error, Result,
    calls::Journal,
    nats::{
        BeingRead, CALLER_TIMEOUT, Nats, jetstream,
        listing::{self, Listing},
    },
    streams::{PartitionId, blob_stream},
};

/// A body is stored before its call, and a new owner does not know for which ones room was reserved. So it stays
/// for well over [`CALLER_TIMEOUT`], unless room is short and the owner would know of its reservation.
const LEAST_AGE: Duration = Duration::from_secs(30);
const LEAST_AGE_WHEN_SHORT: Duration = Duration::from_secs(3);
/// An owner that has been replaced may go on reserving room for this long.
const OWNERS_OVERLAP: Duration = Duration::from_secs(2);
/// How often to look while less than an eighth of the stream is unneeded, and at most.
const USUAL_INTERVAL: Duration = Duration::from_secs(30);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
/// How many bodies an owner is asked about at once. After a run this long of which none can go, a sweep
/// reads no more calls. It still asks, since scheduled calls' bodies can be the oldest for a year.
const AT_ONCE: usize = 1024;
/// The stream is listed whenever it has grown by a sixteenth and this much, so that its bodies' positions are known.
const LEAST_GROWTH: u64 = 32 << 20;
/// How long bodies may wait for the next purge from the front.
const FRONT_WAIT: Duration = Duration::from_secs(3);
/// The most parts in one purge from the front. NATS locks the stream meanwhile, and reads the blocks that lay idle.
const FRONT_STEP: u64 = 512;

#[derive(Clone)]
struct Blob {
    stored_at: Timestamp,
    call: CallId,
    /// That of its parts, without their numbers.
    subject: String,
}

/// Sweeps the stream of one class.
struct Sweeper {
    journal: Journal,
    class: Class,
    key_life: Duration,
    swept_at: Instant,
    positions: BlobPositions,
    /// The stream's least size since it was listed.
    listed_bytes: u64,
    /// When the last purge from the front was, and how many bodies it took.
    last_front: (Instant, usize),
}

pub(super) async fn sweep(journal: Journal, membership: Arc<Membership>, key_life: Duration) {
    let Ok(readers) = BeingRead::listen(journal.nats()).await else { return };
    let mut sweepers = [Class::Quick, Class::Durable].map(|class| Sweeper::new(journal.clone(), class, key_life));
    loop {
        tokio::time::sleep(SHORTEST_INTERVAL).await;
        for sweeper in &mut sweepers {
            if membership.is_chosen(PartitionId { class: sweeper.class, index: 0 }) {
                let began_at = Instant::now();
                if let Err(error) = sweeper.do_what_is_due(&membership, &readers).await {
                    tracing::debug!(%error, "cannot remove large bodies yet");
                }
                tokio::time::sleep(began_at.elapsed()).await;
            }
        }
    }
}

impl Sweeper {
    fn new(journal: Journal, class: Class, key_life: Duration) -> Self {
        let (now, positions) = (Instant::now(), BlobPositions::default());
        Self { journal, class, key_life, swept_at: now, positions, listed_bytes: 0, last_front: (now, 0) }
    }

    async fn do_what_is_due(&mut self, membership: &Membership, readers: &BeingRead) -> Result<()> {
        let stored = self.journal.streams().health().map_or(0, |health| health.blob_bytes(self.class));
        let unneeded = stored.saturating_sub(membership.kept_blob_bytes(self.class));
        let is_due = unneeded > stored / 8 || (unneeded > 0 && self.swept_at.elapsed() > USUAL_INTERVAL);
        self.listed_bytes = self.listed_bytes.min(stored);
        if !is_due && stored - self.listed_bytes <= LEAST_GROWTH.max(stored / 16) {
            return Ok(());
        }
        self.listed_bytes = stored;
        let connected_since = self.journal.nats().connected_since();
        let listing = listing::list(self.journal.nats(), blob_stream(self.class).0, ">").await?;
        let listed = self.positions.note(&listing);
        if !is_due {
            return Ok(());
        }
        self.swept_at = Instant::now();
        // Slow readers keep no room that is needed.
        let is_room_short = unneeded > membership.disk_limit() / 8;
        let read = readers.blobs().into_iter().filter(|_| !is_room_short);
        let being_read: HashSet<_> = read.filter_map(|blob| Some(Blob::of(&blob)?.call)).collect();
        let least_age = if is_room_short { LEAST_AGE_WHEN_SHORT } else { LEAST_AGE };
        let (count, mut by_partition) = (self.journal.streams().partitions().await?, BTreeMap::<_, Vec<_>>::new());
        for blob in listed.into_iter().filter_map(Blob::of) {
            if blob.stored_at.elapsed() > least_age && !being_read.contains(&blob.call) {
                by_partition.entry(PartitionId::of(blob.call, count)).or_default().push(blob);
            }
        }
        let ask = |(partition, blobs)| unneeded_in(&self.journal, partition, blobs, self.key_life);
        let mut answers = join_all(by_partition.into_iter().map(ask)).await;
        if self.journal.nats().connected_since() == connected_since {
            self.remove(&listing, answers.iter_mut().flatten().flat_map(mem::take).collect()).await?;
        }
        answers.into_iter().find_map(Result::err).map_or(Ok(()), Err)
    }

    /// NATS drops whole blocks from the front. For any other purge it loads the block, and keeps it for seconds.
    async fn remove(&mut self, listing: &Listing, mut unneeded: Vec<Blob>) -> Result<()> {
        let (nats, (stream, _), all) = (self.journal.nats(), blob_stream(self.class), unneeded.len());
        let through = self.positions.unneeded_through(&unneeded.iter().map(|blob| blob.subject.as_str()).collect());
        if all > 0 && purge_front(nats, stream, listing, through).await? {
            unneeded.retain(|blob| self.positions.is_behind(&blob.subject, through));
            self.last_front = (Instant::now(), all - unneeded.len());
        }
        let (purged_at, count) = self.last_front;
        if purged_at.elapsed() < FRONT_WAIT && unneeded.len() <= 2 * count {
            return Ok(());
        }
        // In this order, each block is loaded once.
        unneeded.sort_by_key(|blob| blob.stored_at);
        let filters = stream::iter(unneeded).map(|blob| Ok(format!("{}.*", blob.subject)));
        let purge = |filter: String| async move { jetstream::purge(nats, stream, Some(&filter), None).await };
        filters.try_for_each_concurrent(4, purge).await
    }
}

/// Whether there was anything to purge.
async fn purge_front(nats: &Nats, stream: &str, listing: &Listing, through: u64) -> Result<bool> {
    let mut below = 0;
    while below <= through
        && let Some(first) = listing.first_sequence(nats, stream).await?
        && first <= through
    {
        below = (below.max(first) + FRONT_STEP).min(through + 1);
        jetstream::purge(nats, stream, None, Some(below)).await?;
    }
    Ok(below > 0)
}

async fn unneeded_in(
    journal: &Journal,
    partition: PartitionId,
    mut blobs: Vec<Blob>,
    key_life: Duration,
) -> Result<Vec<Blob>> {
    blobs.sort_by_key(|blob| blob.stored_at);
    let (mut unneeded, mut reads_calls) = (Vec::new(), true);
    for blobs in blobs.chunks(AT_ONCE) {
        let request = OwnerRequest::Missing(blobs.iter().map(|blob| blob.call).collect());
        let (missing, took_over_at) =
            match journal.client().ask_partition(partition, request, Some(CALLER_TIMEOUT)).await?.answer {
                Answer::Missing { ids, took_over_at } => (HashSet::<_>::from_iter(ids), took_over_at),
                answer => return Err(Error::unexpected(&answer)),
            };
        let found_earlier = unneeded.len();
        for blob in blobs {
            let is_missing = missing.contains(&blob.call) && !blob.may_await_its_call(took_over_at, Timestamp::now());
            if is_missing || (reads_calls && blob.is_of_earlier_call(journal, key_life).await?) {
                unneeded.push(blob.clone());
            }
        }
        reads_calls &= unneeded.len() > found_earlier;
    }
    Ok(unneeded)
}

impl Blob {
    /// Reads `tf.<blobs>.<tenant>.<id>.<call|log>.<time>-<nonce>`.
    fn of(subject: &str) -> Option<Self> {
        let mut tokens = subject.rsplit('.');
        let stored_at = Timestamp::from_micros(tokens.next()?.split('-').next()?.parse().ok()?);
        Some(Self { stored_at, call: tokens.nth(1)?.parse().ok()?, subject: subject.into() })
    }

    /// Whether an earlier owner may have reserved room for it, for a call that is still being submitted.
    fn may_await_its_call(&self, took_over_at: Option<Timestamp>, now: Timestamp) -> bool {
        now - self.stored_at <= LEAST_AGE && took_over_at.is_some_and(|at| self.stored_at < at + OWNERS_OVERLAP)
    }

    /// An idempotency key gives the same id again once it has expired.
    async fn is_of_earlier_call(&self, journal: &Journal, key_life: Duration) -> Result<bool> {
        if self.call.class() != Class::Keyed || self.stored_at.elapsed() < key_life {
            return Ok(false);
        }
        let found = journal.find(self.call).await?;
        Ok(found.is_some_and(|call| call.entry.envelope.accepted_at > self.stored_at + CALLER_TIMEOUT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_young_body_from_before_a_takeover_may_still_get_its_call() {
        let at = |seconds: u64| Timestamp::from_micros(seconds * 1_000_000);
        let call = CallId::fresh(Class::Durable, at(100));
        let blob = Blob::of(&format!("tf.blob.acme.{call}.call.{}-ff", at(100).micros())).unwrap();
        assert!(blob.may_await_its_call(Some(at(101)), at(105)));
        assert!(blob.may_await_its_call(Some(at(99)), at(105)), "the replaced owner may have reserved its room");
        assert!(!blob.may_await_its_call(Some(at(101)), at(131)));
        assert!(!blob.may_await_its_call(Some(at(90)), at(105)) && !blob.may_await_its_call(None, at(105)));
    }
}
