//! Moving the calls of format 1 into the journal. Tables, files and large bodies stay where they are.
//!
//! The old streams are sealed, copied class by class, and deleted only when every partition is complete. Any number of
//! processes may try at once, and any may die: [`writer`] says why that is safe.

mod convert;
mod cursors;
mod reader;
mod writer;

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use toolfleet_protocol::Class;

use self::{
    convert::Converter,
    reader::Reader,
    writer::{PageWriter, Progress},
};
use crate::{Bus, Error, PartitionId, Result, Store};

/// How long a request is repeated before the import starts again.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));
/// An import stores a page at least this often, which shows other processes that it is alive.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// An import that has stored nothing for this long is taken over.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// Each look at another's import reads a whole page, so the pause between two grows.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const LOG_INTERVAL: Duration = Duration::from_secs(5);

impl Bus {
    /// Runs once the journal's streams exist, and before the fleet is marked as being in the present format.
    pub(crate) async fn import_format_1(&self, partitions: u8) -> Result<()> {
        self.surveyor.report(Error::unavailable("the calls that toolfleet 0.2 stored are being imported"));
        let old_streams: Vec<_> = Class::ALL.into_iter().flat_map(reader::streams).collect();
        try_join_all(old_streams.iter().map(|stream| self.seal_stream(stream))).await?;
        for class in [Class::Keyed, Class::Durable] {
            while let unfinished = self.wait_for_turn(class, partitions).await?
                && !unfinished.is_empty()
            {
                match self.import_class(class, partitions, unfinished).await {
                    Ok(()) | Err(Error::Conflict) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        try_join_all(old_streams.iter().map(|stream| self.delete_stream(stream))).await?;
        self.table::<()>(Store::Data, "marks").purge(">").await?;
        tracing::info!("the store is upgraded");
        Ok(())
    }

    /// Waits while another process imports the class. Gives the partitions that are left, each with its last sequence.
    async fn wait_for_turn(&self, class: Class, partitions: u8) -> Result<Vec<(PartitionId, u64)>> {
        let (mut before, mut changed_at, mut pause) = (Vec::new(), Instant::now(), FIRST_PAUSE);
        loop {
            let mut unfinished = Vec::new();
            for partition in PartitionId::all(partitions).filter(|partition| partition.class == class) {
                if let Progress::Unfinished { last } = Progress::of(self, partition).await? {
                    unfinished.push((partition, last));
                }
            }
            if unfinished.iter().all(|(_, last)| *last == 0) {
                return Ok(unfinished);
            } else if unfinished != before {
                if before.is_empty() {
                    tracing::info!(?class, "waiting for an import that another process began");
                }
                (before, changed_at) = (unfinished, Instant::now());
            } else if changed_at.elapsed() > STALLED_AFTER {
                return Ok(unfinished);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Gives [`Error::Conflict`] if another process has taken over.
    async fn import_class(&self, class: Class, partitions: u8, unfinished: Vec<(PartitionId, u64)>) -> Result<()> {
        let mut writers = Vec::new();
        for (partition, last) in unfinished {
            writers.push(PageWriter::start(self, partition, last).await?);
        }
        let mut reader = Reader::open(self, class).await?;
        let mut converter = Converter::new(self, partitions, writers).await?;
        tracing::info!(?class, messages = reader.total(), "importing the calls that toolfleet 0.2 stored");
        let mut logged_at = Instant::now();
        while let Some(message) = reader.next().await? {
            converter.add(message).await?;
            if logged_at.elapsed() > LOG_INTERVAL {
                tracing::info!(?class, "imported {} of {} messages", reader.count(), reader.total());
                logged_at = Instant::now();
            }
        }
        reader.check_complete().await?;
        let calls = converter.finish().await?;
        tracing::info!(?class, calls, "imported");
        Ok(())
    }
}
