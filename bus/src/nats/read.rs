//! Reading streams without consumers.

use async_nats::{Message, StatusCode, Subject};
use base64::prelude::*;
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Nats, REQUEST_TIMEOUT, StoredMessage, Write, jetstream};
use crate::{Error, Result};

/// How much one page of a scan brings at most, beyond its first message.
const PAGE_BYTES: usize = 4 << 20;

/// The last message that matches `filter`, from the stream's leader.
pub async fn last(nats: &Nats, stream: &str, filter: &str) -> Result<Option<StoredMessage>> {
    ask_leader(nats, stream, json!({ "last_by_subj": filter })).await
}

/// The first message from sequence `from` on that matches `filter`, from the stream's leader.
pub async fn next(nats: &Nats, stream: &str, filter: &str, from: u64) -> Result<Option<StoredMessage>> {
    ask_leader(nats, stream, json!({ "seq": from, "next_by_subj": filter })).await
}

/// As [`last`], but an answer that is older than sequence `known`, or none at all, is surely right.
///
/// A leader that was paused or cut off goes on answering for some seconds after it has been replaced. It cannot
/// get a write confirmed, though, so a probe that is conditional on its answer puts that to the test.
pub async fn last_since(nats: &Nats, stream: &str, filter: &str, known: u64) -> Result<Option<StoredMessage>> {
    let answer = last(nats, stream, filter).await?;
    let sequence = answer.as_ref().map_or(0, |answer| answer.sequence);
    if sequence >= known.max(1) || !nats.is_in_cluster() {
        return Ok(answer);
    }
    let subject = filter.split('.').take(2).chain(["probe"]).collect::<Vec<_>>().join(".");
    let probe = Write { after: Some(sequence), among: Some(filter.into()), ..Write::new(subject, Bytes::new()) };
    let mut headers = probe.headers();
    headers.insert("Nats-Rollup", "sub");
    match jetstream::store_message(nats, probe.subject, headers, probe.payload).await {
        // Behind the probe, a write that was still in flight has landed too.
        Ok(_) | Err(Error::Full(_)) => last(nats, stream, filter).await,
        Err(Error::Conflict) => Err(Error::unavailable("a stream has a new leader")),
        Err(error) => Err(error),
    }
}

/// The message at `sequence`, from any replica that has it, and else from the leader.
pub async fn message(nats: &Nats, stream: &str, sequence: u64) -> Result<Option<Bytes>> {
    let nearby = page(nats, stream, ">", sequence, 1).await?.pop().filter(|stored| stored.sequence == sequence);
    let stored = if nearby.is_some() { nearby } else { ask_leader(nats, stream, json!({ "seq": sequence })).await? };
    Ok(stored.map(|stored| stored.payload))
}

/// Whether a stream has been purged beyond `sequence`.
pub async fn is_removed(nats: &Nats, stream: &str, sequence: u64) -> Result<bool> {
    let info: Value = jetstream::api(nats, format!("STREAM.INFO.{stream}"), &json!({})).await?;
    Ok(info["state"]["first_seq"].as_u64() > Some(sequence))
}

async fn ask_leader(nats: &Nats, stream: &str, query: Value) -> Result<Option<StoredMessage>> {
    #[derive(Deserialize)]
    struct Reply {
        message: Message,
    }
    #[derive(Deserialize)]
    struct Message {
        subject: String,
        seq: u64,
        #[serde(default)]
        data: String,
    }
    let _permit = nats.permits().leader_reads.acquire().await;
    match jetstream::api(nats, format!("STREAM.MSG.GET.{stream}"), &query).await {
        Ok(Reply { message: Message { subject, seq, data } }) => {
            let payload = BASE64_STANDARD.decode(data).map_err(|error| Error::Unreadable(error.to_string()))?;
            Ok(Some(StoredMessage { subject, sequence: seq, payload: payload.into() }))
        }
        Err(Error::Gone) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Up to `count` matching messages from sequence `from` on; fewer if they are large, and none at the end.
///
/// Any replica may answer, so the newest messages may be missing.
pub async fn page(nats: &Nats, stream: &str, filter: &str, from: u64, count: usize) -> Result<Vec<StoredMessage>> {
    page_within(nats, stream, filter, from, count, PAGE_BYTES).await
}

/// Runs `read` when few others are under way.
pub(super) async fn large_read<T: Send + 'static>(
    nats: &Nats,
    read: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let permit = nats.permits().large_reads.clone().acquire_owned().await.map_err(Error::unavailable)?;
    nats.connected_since().ok_or_else(|| Error::unavailable("there is no connection"))?;
    // In a task of its own, since the answer comes even if its reader has left.
    tokio::spawn(read.inspect(|_| drop(permit))).await.map_err(Error::unavailable)?
}

pub(super) async fn page_within(
    nats: &Nats,
    stream: &str,
    filter: &str,
    from: u64,
    count: usize,
    bytes: usize,
) -> Result<Vec<StoredMessage>> {
    page_with_headers(nats, stream, filter, from, count, bytes).await?.into_iter().map(StoredMessage::relayed).collect()
}

/// As [`page`], up to about `bytes`, and with all that NATS says about each message.
pub async fn page_with_headers(
    nats: &Nats,
    stream: &str,
    filter: &str,
    from: u64,
    count: usize,
    bytes: usize,
) -> Result<Vec<Message>> {
    let query = json!({ "seq": from.max(1), "next_by_subj": filter, "batch": count, "max_bytes": bytes });
    let inbox = Subject::from(nats.client().new_inbox());
    let mut page = Vec::new();
    let read = async {
        let mut replies = nats.subscribe(inbox.clone()).await?;
        let request = format!("$JS.API.DIRECT.GET.{stream}");
        nats.client().publish_with_reply(request, inbox, query.to_string().into()).await.map_err(Error::unavailable)?;
        while let Some(reply) = replies.next().await {
            match reply.status {
                None | Some(StatusCode::OK) => page.push(reply),
                Some(status) if status == StatusCode::NOT_FOUND || status.is_success() => return Ok(()),
                Some(status) => return Err(Error::Unavailable(format!("reading {stream} gave status {status}"))),
            }
        }
        Err(Error::Unconfirmed)
    };
    tokio::time::timeout(REQUEST_TIMEOUT, read).await.unwrap_or(Err(Error::Unconfirmed))?;
    Ok(page)
}
