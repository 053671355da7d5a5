//! A gateway's part in running the journal: it owns its share of the partitions.
//!
//! Who should own what is decided loosely, from heartbeats. A wrong guess delays calls and cannot corrupt them, since
//! every page is stored on condition that nothing else came before it.

mod blobs;
mod carry;
mod checkpoint;
mod membership;
mod serve;
mod takeover;

use std::{sync::Arc, time::Duration};

use tokio::task::JoinSet;
use toolfleet_partition::{Settings, StorageLimits};

use self::membership::Membership;
use crate::{Bus, Error, Journal, PartitionId, Result};

/// How long a stopping gateway waits for others to take its partitions.
const HANDOVER_TIME: Duration = Duration::from_secs(20);
/// How long a gateway that has reached NATS waits at its start for all partitions to have owners.
const STARTING_TIME: Duration = Duration::from_secs(5);
const CHECKPOINT_BYTES: u64 = 32 << 20;

/// Dropping this stops the owners. Other gateways then take over, once they miss its heartbeats.
pub struct Owners {
    membership: Arc<Membership>,
    _tasks: JoinSet<()>,
}

/// What the owner of one partition works with.
#[derive(Clone)]
struct Context {
    partition: PartitionId,
    /// A connection for owners alone, since NATS cuts off one that has too much waiting.
    bus: Bus,
    journal: Journal,
    membership: Arc<Membership>,
}

impl Owners {
    pub async fn start(journal: &Journal, limits: StorageLimits) -> Result<Self> {
        let bus = journal.bus.second_connection().await?;
        let (membership, mut tasks) = (Arc::new(Membership::new(journal, bus.clone(), &limits)), JoinSet::new());
        let (has_streams, journal, shared) = (journal.bus.survey().is_ok(), journal.clone(), membership.clone());
        tasks.spawn(async move {
            let Ok(count) = journal.bus.ready().await.and(journal.bus.partitions().await) else { return };
            let mut tasks = JoinSet::new();
            tasks.spawn(shared.clone().run(count));
            tasks.spawn(blobs::sweep(journal.clone(), shared.clone(), limits.keep_durable_for));
            for partition in PartitionId::all(count) {
                let context =
                    Context { partition, bus: bus.clone(), journal: journal.clone(), membership: shared.clone() };
                tasks.spawn(context.run(count, limits.clone()));
            }
            while tasks.join_next().await.is_some() {}
        });
        if has_streams {
            let _ = tokio::time::timeout(STARTING_TIME, membership.until(|| membership.check().is_ok())).await;
        }
        Ok(Self { membership, _tasks: tasks })
    }

    /// Fails while some partition has no owner, or one that cannot store its pages.
    pub fn check(&self) -> Result<()> {
        self.membership.check()
    }

    /// Asks the other gateways to take this one's partitions. It goes on serving each until one has.
    pub fn begin_handover(&self) {
        self.membership.drain();
    }

    /// Waits until the other gateways, if there are any, have taken over.
    pub async fn finish_handover(&self) {
        self.begin_handover();
        let _ = tokio::time::timeout(HANDOVER_TIME, self.membership.handed_over()).await;
        self.membership.leave().await;
    }
}

impl Context {
    async fn run(self, count: u8, limits: StorageLimits) {
        let (partition, mut pause) = (self.partition, Duration::ZERO);
        loop {
            tokio::time::sleep(pause).await;
            self.membership.is_chosen_for(partition).await;
            let settings = Settings {
                class: partition.class,
                partitions: count.into(),
                limits: limits.clone(),
                // The headers of a page count too.
                largest_message: self.bus.client.max_payload().min(1 << 20) - 1024,
                checkpoint_bytes: CHECKPOINT_BYTES,
            };
            // In a task of its own, so that a panic costs a takeover and no more.
            let (context, began_at) = (self.clone(), tokio::time::Instant::now());
            let term = tokio::spawn(async move { context.serve(context.take_over(settings).await?).await });
            let ended = tokio_util::task::AbortOnDropHandle::new(term).await.map_err(Error::unavailable).flatten();
            match ended {
                Ok(()) | Err(Error::Conflict) => tracing::debug!(%partition, "gave a partition up"),
                Err(error) if error.may_pass() => tracing::debug!(%partition, %error, "cannot own a partition now"),
                Err(error) => tracing::error!(%partition, %error, "cannot own a partition"),
            }
            let is_flapping = began_at.elapsed() < Duration::from_secs(1);
            let longer = (pause * 2).clamp(Duration::from_millis(20), Duration::from_millis(500));
            pause = if is_flapping { longer } else { Duration::from_millis(20) };
        }
    }
}
