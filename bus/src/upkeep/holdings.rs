//! About how much of what is stored is each tenant's. NATS does not count that, so it is judged from a sample.

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, TryStreamExt, future, stream};
use toolfleet_protocol::{Class, Tenant};

use super::{Survey, survey::StreamLoad};
use crate::{Bus, Error, Result, Store, nats::blob_stream};

const CALL_SAMPLES: u64 = 64;
/// Fewer, since they are large and all about one size.
const BLOB_SAMPLES: u64 = 24;

#[derive(Debug, Clone, Copy, Default)]
pub struct Holding {
    /// Finished calls with an idempotency key.
    pub(super) keys: u64,
    pub(super) disk_bytes: u64,
    pub(super) memory_bytes: u64,
}

/// A tenant's part of a stream, from 0 to 1.
#[derive(Default)]
struct Share {
    messages: f64,
    bytes: f64,
}

impl Bus {
    /// Tenants that are left out hold next to nothing.
    pub async fn holdings(&self, survey: &Survey) -> Result<HashMap<Tenant, Holding>> {
        let mut holdings = HashMap::<Tenant, Holding>::new();
        let part = |share: f64, whole: u64| (share * whole as f64) as u64;
        for (shard, load) in &survey.shards {
            for (tenant, share) in self.shares(&shard.stream(), load.stream, CALL_SAMPLES, 3).await? {
                let (holding, bytes) = (holdings.entry(tenant).or_default(), part(share.bytes, load.stream.bytes));
                *if shard.class == Class::Quick { &mut holding.memory_bytes } else { &mut holding.disk_bytes } += bytes;
                holding.keys += if shard.class == Class::Keyed { part(share.messages, load.finished()) } else { 0 };
            }
        }
        let blobs = [Class::Quick, Class::Durable].map(|class| (blob_stream(class).0, 2));
        for (name, token) in blobs.into_iter().chain([(Store::Files.stream(), 3)]) {
            let load = survey.stream(name);
            for (tenant, share) in self.shares(name, load, BLOB_SAMPLES, token).await? {
                holdings.entry(tenant).or_default().disk_bytes += part(share.bytes, load.bytes);
            }
        }
        Ok(holdings)
    }

    /// `token` is the tenant's place in the stream's subjects.
    async fn shares(&self, name: &str, load: StreamLoad, samples: u64, token: usize) -> Result<HashMap<Tenant, Share>> {
        // One pick from each stretch. Picks at even steps could fall in with a pattern, such as entry and ending.
        let stretch = (load.last_seq.saturating_sub(load.first_seq) / samples) + 1;
        let starts = (load.first_seq..=load.last_seq).step_by(stretch as usize).filter(|_| load.messages > 0);
        let pick = |start: u64| async move {
            let stored = self.first(name, ">", start + fastrand::u64(..stretch)).await?;
            Ok::<_, Error>(stored.and_then(|stored| {
                let tenant: Tenant = stored.subject.split('.').nth(token)?.parse().ok()?;
                Some((stored.sequence, (tenant, stored.subject.len() + stored.payload.len())))
            }))
        };
        let picks = stream::iter(starts).map(pick).buffer_unordered(8).try_filter_map(future::ok);
        // By sequence, since all picks that fall into a gap find the same message.
        let picks: BTreeMap<u64, (Tenant, usize)> = picks.try_collect().await?;
        let (messages, all_bytes) = (picks.len(), picks.values().map(|(_, bytes)| bytes).sum::<usize>());
        let mut shares = HashMap::<Tenant, Share>::new();
        for (tenant, bytes) in picks.into_values() {
            let share = shares.entry(tenant).or_default();
            share.messages += 1.0 / messages as f64;
            share.bytes += bytes as f64 / all_bytes as f64;
        }
        Ok(shares)
    }
}
