//! Lets writes that are ready together share one fsync, as an atomic batch.

use std::collections::HashSet;

use async_nats::header;
use futures::future::join_all;
use tokio::sync::{mpsc, oneshot};

use super::Write;
use crate::{Bus, Error, Result, Shard};

/// A server that stages batches on disk spends several fsyncs on each, so fewer writes than this go singly.
const SMALLEST_BATCH: usize = 8;
/// The server of `up` stages them in memory.
const SMALLEST_LOCAL_BATCH: usize = 3;
const LARGEST_BATCH: usize = 256;
/// The server copies a batch twice, and does nothing else for its stream meanwhile.
const BATCH_BYTES: usize = 1 << 20;

type Queued = (Write, oneshot::Sender<Result<u64>>);

pub struct GroupCommit(mpsc::Sender<Queued>);

pub struct CommitQueue(mpsc::Receiver<Queued>);

impl GroupCommit {
    pub fn new(shard: Shard) -> ((Shard, Self), CommitQueue) {
        let (sender, receiver) = mpsc::channel(4 * LARGEST_BATCH);
        ((shard, Self(sender)), CommitQueue(receiver))
    }

    pub async fn store(&self, write: Write) -> Result<u64> {
        let (reply, result) = oneshot::channel();
        self.0.send((write, reply)).await.map_err(Error::unavailable)?;
        result.await.unwrap_or(Err(Error::Unconfirmed))
    }
}

impl CommitQueue {
    pub async fn run(mut self, bus: Bus) {
        let smallest = if bus.store_folder.is_some() { SMALLEST_LOCAL_BATCH } else { SMALLEST_BATCH };
        let mut group = Vec::new();
        while let Some(first) = self.0.recv().await {
            let mut bytes = first.0.payload.len();
            group.push(first);
            while group.len() < LARGEST_BATCH
                && bytes < BATCH_BYTES
                && let Ok(next) = self.0.try_recv()
            {
                bytes += next.0.payload.len();
                group.push(next);
            }
            group.retain(|(_, reply)| !reply.is_closed());
            // NATS checks every wildcard condition of a batch against the log as it was before the batch, so of two
            // writes for one call, both would win.
            let mut calls = HashSet::with_capacity(group.len());
            let rivals: Vec<_> = group.extract_if(.., |(write, _)| !calls.insert(write.among.clone())).collect();
            let mut results = match group.len() {
                count if count < smallest => singly(&bus, &group).await,
                count => match together(&bus, &group).await {
                    Ok(last) => (last + 1 - count as u64..=last).map(Ok).collect(),
                    Err(Error::Unconfirmed) => vec![Err(Error::Unconfirmed); count],
                    // One failed condition rejects the batch without saying which.
                    Err(_) => singly(&bus, &group).await,
                },
            };
            results.extend(singly(&bus, &rivals).await);
            for ((_, reply), result) in group.drain(..).chain(rivals).zip(results) {
                let _ = reply.send(result);
            }
        }
    }
}

async fn singly(bus: &Bus, group: &[Queued]) -> Vec<Result<u64>> {
    join_all(group.iter().map(|(write, _)| bus.store(write))).await
}

/// Gives the sequence of the last write.
async fn together(bus: &Bus, group: &[Queued]) -> Result<u64> {
    bus.connected_since().ok_or_else(|| Error::unavailable("there is no connection"))?;
    let batch = format!("{:x}", fastrand::u64(..));
    let headers = |write: &Write, position: usize| {
        let mut headers = write.headers();
        headers.insert(header::NATS_BATCH_ID, batch.as_str());
        headers.insert(header::NATS_BATCH_SEQUENCE, position.to_string());
        headers
    };
    let ((last, _), others) = group.split_last().expect("a batch is not empty");
    for (position, (write, _)) in (1..).zip(others) {
        let sent =
            bus.client.publish_with_headers(write.subject.clone(), headers(write, position), write.payload.clone());
        sent.await.map_err(Error::unavailable)?;
    }
    let mut commit = headers(last, group.len());
    commit.insert(header::NATS_BATCH_COMMIT, "1");
    bus.store_with(last, commit).await
}
