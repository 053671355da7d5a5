//! Reading a call's log from the pages that its trail names.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use moka::{policy::EvictionPolicy, sync::Cache};
use tokio::sync::{OnceCell, Semaphore};
use toolfleet_partition::{Accept, Carry, Entry, Page, Record, Trail};
use toolfleet_protocol::CallId;

use super::PartitionId;
use crate::{Body, Bus, Error, Result};

const CACHE_BYTES: u64 = 16 << 20;
/// NATS loads a whole block of 8 MB to read one old page.
const READS_AT_ONCE: usize = 8;
/// How much of a log one read gives, beyond its first record.
const MOST_RECORDS: usize = 256;
const MOST_BYTES: u64 = 256 * 1024;

/// A page with its size, once it has been read.
type Slot = Arc<OnceCell<(Arc<Page>, u32)>>;

/// A page that is missing is [`Error::Unavailable`], since a copy may lag. Only its owner can say that a call is gone.
pub(crate) struct Pages {
    bus: Bus,
    /// A sequence is never used twice, not even by a stream in memory that is made again.
    cache: Cache<(PartitionId, u64), Slot>,
    reads: Semaphore,
}

impl Pages {
    pub fn new(bus: Bus) -> Self {
        let weigh = |_: &_, slot: &Slot| 256 + slot.get().map_or(0, |(_, bytes)| *bytes);
        let cache = Cache::builder().max_capacity(CACHE_BYTES).eviction_policy(EvictionPolicy::lru()).weigher(weigh);
        Self { bus, cache: cache.build(), reads: Semaphore::new(READS_AT_ONCE) }
    }

    pub async fn get(&self, partition: PartitionId, number: u64) -> Result<Arc<Page>> {
        let (slot, mut is_new) = (self.cache.get_with((partition, number), Slot::default), false);
        let read = async || {
            let _turn = self.reads.acquire().await;
            let message = self.bus.message(&partition.stream(), number).await?.ok_or_else(missing)?;
            let page = Page::decode(&message)?.ok_or_else(missing)?;
            is_new = true;
            let size = message.len() + page.entries.len() * size_of::<Entry>();
            Ok::<_, Error>((Arc::new(page), size as u32))
        };
        let page = slot.get_or_try_init(read).await?.0.clone();
        if is_new {
            // Weighs it again.
            self.cache.insert((partition, number), slot);
        }
        Ok(page)
    }

    async fn of_call(&self, id: CallId, number: u64) -> Result<Arc<Page>> {
        self.get(PartitionId::of(id, self.bus.partitions().await?), number).await
    }

    /// `start` is that of the call's trail.
    pub async fn accept(&self, id: CallId, start: u64) -> Result<Accept> {
        let page = self.of_call(id, start).await?;
        let accept = page.entries.iter().rev().find_map(|entry| match entry {
            Entry::Accept(accept) => Some(accept).filter(|accept| accept.header.id == id),
            Entry::Carry(carry) => Some(&carry.accept).filter(|accept| accept.header.id == id),
            _ => None,
        });
        accept.cloned().ok_or_else(missing)
    }

    /// The latest copy of the start of a call's log, if it has been carried.
    pub async fn carry(&self, id: CallId, trail: &Trail) -> Result<Option<Box<Carry>>> {
        let page = self.of_call(id, trail.start).await?;
        Ok(page.entries.iter().rev().find_map(|entry| match entry {
            Entry::Carry(carry) if carry.accept.header.id == id => Some(carry.clone()),
            _ => None,
        }))
    }

    /// Gives `None` if the page has only the ending of another call whose id has a similar hash.
    pub async fn ending(
        &self,
        partition: PartitionId,
        page: u64,
        is_wanted: impl Fn(CallId) -> bool,
    ) -> Result<Option<Record>> {
        let page = self.get(partition, page).await?;
        Ok(records(&page).rev().find(|record| record.is_ending() && is_wanted(record.id)).cloned())
    }

    /// The record at place `from`, which the trail must reach, and some that follow it.
    pub async fn records(&self, id: CallId, trail: &Trail, from: u32) -> Result<Vec<Record>> {
        let mut found = if from <= trail.carried { self.carried(id, trail, from).await? } else { Vec::new() };
        if found.is_empty() {
            let mut numbers: Vec<_> = (from..).map_while(|place| trail.page_of(place)).take(MOST_RECORDS).collect();
            numbers.dedup();
            let mut pages = stream::iter(numbers).map(|number| self.of_call(id, number)).buffered(4);
            while found.iter().map(Record::size).sum::<u64>() < MOST_BYTES
                && let Some(page) = pages.try_next().await?
            {
                let is_wanted = |it: &&Record| it.id == id && (from..=trail.last_place()).contains(&it.place);
                found.extend(records(&page).filter(is_wanted).cloned());
            }
        }
        Some(found).filter(|found| found.first().is_some_and(|first| first.place == from)).ok_or_else(missing)
    }

    async fn carried(&self, id: CallId, trail: &Trail, from: u32) -> Result<Vec<Record>> {
        let carry = self.carry(id, trail).await?.ok_or_else(missing)?;
        let mut records = match carry.archives.iter().find(|(last, _)| *last >= from) {
            Some((_, archive)) => toolfleet_partition::decode(&self.bus.load(&Body::inline(archive.clone())).await?)?,
            None => carry.records,
        };
        records.retain(|record| record.place >= from);
        Ok(records)
    }
}

fn records(page: &Page) -> impl DoubleEndedIterator<Item = &Record> {
    page.entries.iter().filter_map(|entry| if let Entry::Record(record) = entry { Some(record) } else { None })
}

fn missing() -> Error {
    Error::unavailable("a page of the journal cannot be read")
}
