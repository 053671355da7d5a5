//! Copying the start of a long-lived call's log to a new page, so that it holds no old pages back.

use futures::{StreamExt, stream};
use toolfleet_partition::{Carry, Record, Request, Summary};

use super::Context;
use crate::{Error, Result, calls::CALLER_PATIENCE, nats::BlobHome};

/// More records than this go to an archive, and are not copied again.
const INLINE_BYTES: u64 = 32 * 1024;
/// Bounds what one reader of the log loads at once.
const ARCHIVE_BYTES: u64 = 384 * 1024;

impl Context {
    pub(super) async fn carry_all(self, calls: Vec<Summary>) {
        let carry = async |call| {
            if let Err(error) = self.carry(call).await {
                tracing::debug!(%error, "cannot carry a call forward yet");
            }
        };
        stream::iter(calls).for_each_concurrent(32, carry).await;
    }

    async fn carry(&self, call: Summary) -> Result<()> {
        let (journal, id, trail) = (&self.journal, call.header.id, call.trail.clone());
        let tenant = journal.tenant_name(call.header.tenant).await?.ok_or(Error::Gone)?;
        let (archives, records) = journal.pages.carry(id, &trail).await?.map(|it| (it.archives, it.records)).unzip();
        let mut carry = Carry {
            summary: Summary { blob_bytes: 0, ..call },
            accept: journal.pages.accept(id, trail.start).await?,
            archives: archives.unwrap_or_default(),
            records: records.unwrap_or_default(),
        };
        let (mut place, largest) = (trail.carried, self.bus.client.max_payload().min(1 << 20) / 3);
        while place < trail.last_place() {
            let records = journal.pages.records(id, &trail, place + 1).await?;
            place += records.len() as u32;
            carry.records.extend(records);
            let most = if place < trail.last_place() { ARCHIVE_BYTES } else { INLINE_BYTES.min(largest as u64 / 4) };
            if carry.records.iter().map(Record::size).sum::<u64>() > most {
                let archive = toolfleet_partition::encode(&std::mem::take(&mut carry.records));
                let archive = journal.bus.store_blob(archive.into(), BlobHome::of_call(&tenant, id, "log")).await?;
                carry.summary.blob_bytes += archive.blob_bytes();
                carry.archives.push((place, archive.as_stored().clone()));
            }
        }
        if toolfleet_partition::encode(&carry).len() > largest {
            return Err(Error::Unsuitable("the call's log is too long to carry".into()));
        }
        let request = Request::Carry { carry: Box::new(carry), from: trail.start };
        journal.ask(id, request, Some(CALLER_PATIENCE)).await.map(drop)
    }
}
