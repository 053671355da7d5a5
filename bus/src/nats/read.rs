//! Reading streams without consumers.

use std::collections::BTreeMap;

use async_nats::{StatusCode, Subject, header};
use base64::prelude::*;
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{PATIENCE, Stored, Write};
use crate::{Bus, Error, Result};

/// How much one page of a scan brings at most, beyond its first message.
const PAGE_BYTES: usize = 4 << 20;

impl Bus {
    /// The last message that matches `filter`, from the stream's leader.
    pub(crate) async fn last(&self, stream: &str, filter: &str) -> Result<Option<Stored>> {
        self.ask_leader(stream, json!({ "last_by_subj": filter })).await
    }

    /// As [`Bus::last`], but an answer that is older than sequence `known`, or none at all, is surely right.
    ///
    /// A leader that was paused or cut off goes on answering for some seconds after it has been replaced. It cannot
    /// get a write confirmed, though, so a probe that is conditional on its answer puts that to the test.
    pub(crate) async fn last_since(&self, stream: &str, filter: &str, known: u64) -> Result<Option<Stored>> {
        let last = self.last(stream, filter).await?;
        let sequence = last.as_ref().map_or(0, |last| last.sequence);
        if sequence >= known.max(1) || !self.is_in_cluster() {
            return Ok(last);
        }
        let subject = filter.split('.').take(2).chain(["probe"]).collect::<Vec<_>>().join(".");
        let probe = Write { after: Some(sequence), among: Some(filter.into()), ..Write::new(subject, Bytes::new()) };
        let mut headers = probe.headers();
        headers.insert("Nats-Rollup", "sub");
        match self.store_message(probe.subject, headers, probe.payload).await {
            // Behind the probe, a write that was still in flight has landed too.
            Ok(_) | Err(Error::Full(_)) => self.last(stream, filter).await,
            Err(Error::Conflict) => Err(Error::unavailable("a stream has a new leader")),
            Err(error) => Err(error),
        }
    }

    /// The message at `sequence`, from any replica that has it, and else from the leader.
    pub(crate) async fn message(&self, stream: &str, sequence: u64) -> Result<Option<Bytes>> {
        let nearby = self.page(stream, ">", sequence, 1).await?.pop().filter(|stored| stored.sequence == sequence);
        let stored =
            if nearby.is_some() { nearby } else { self.ask_leader(stream, json!({ "seq": sequence })).await? };
        Ok(stored.map(|stored| stored.payload))
    }

    /// Whether a stream has been purged beyond `sequence`.
    pub(crate) async fn is_removed(&self, stream: &str, sequence: u64) -> Result<bool> {
        let info: Value = self.api(format!("STREAM.INFO.{stream}"), &json!({})).await?;
        Ok(info["state"]["first_seq"].as_u64() > Some(sequence))
    }

    async fn ask_leader(&self, stream: &str, query: Value) -> Result<Option<Stored>> {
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
        let _permit = self.leader_reads.acquire().await;
        match self.api(format!("STREAM.MSG.GET.{stream}"), &query).await {
            Ok(Reply { message: Message { subject, seq, data } }) => {
                let payload = BASE64_STANDARD.decode(data).map_err(|error| Error::Unreadable(error.to_string()))?;
                Ok(Some(Stored { subject, sequence: seq, payload: payload.into() }))
            }
            Err(Error::Gone) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Up to `count` matching messages from sequence `from` on; fewer if they are large, and none at the end.
    ///
    /// Any replica may answer, so the newest messages may be missing.
    pub(crate) async fn page(&self, stream: &str, filter: &str, from: u64, count: usize) -> Result<Vec<Stored>> {
        self.page_within(stream, filter, from, count, PAGE_BYTES).await
    }

    /// Runs `read` when few others are under way.
    pub(super) async fn large_read<T: Send + 'static>(
        &self,
        read: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let permit = self.large_reads.clone().acquire_owned().await.map_err(Error::unavailable)?;
        self.connected_since().ok_or_else(|| Error::unavailable("there is no connection"))?;
        // In a task of its own, since the answer comes even if its reader has left.
        tokio::spawn(read.inspect(|_| drop(permit))).await.map_err(Error::unavailable)?
    }

    pub(super) async fn page_within(
        &self,
        stream: &str,
        filter: &str,
        from: u64,
        count: usize,
        bytes: usize,
    ) -> Result<Vec<Stored>> {
        let query = json!({ "seq": from.max(1), "next_by_subj": filter, "batch": count, "max_bytes": bytes });
        let inbox = Subject::from(self.client.new_inbox());
        let mut page = Vec::new();
        let read = async {
            let mut replies = self.client.subscribe(inbox.clone()).await.map_err(Error::unavailable)?;
            let request = format!("$JS.API.DIRECT.GET.{stream}");
            self.client
                .publish_with_reply(request, inbox, query.to_string().into())
                .await
                .map_err(Error::unavailable)?;
            while let Some(reply) = replies.next().await {
                match reply.status {
                    None | Some(StatusCode::OK) => page.push(Stored::relayed(reply)?),
                    Some(status) if status == StatusCode::NOT_FOUND || status.is_success() => return Ok(()),
                    Some(status) => return Err(Error::Unavailable(format!("reading {stream} gave status {status}"))),
                }
            }
            Err(Error::Unconfirmed)
        };
        tokio::time::timeout(PATIENCE, read).await.unwrap_or(Err(Error::Unconfirmed))?;
        Ok(page)
    }

    /// The subjects in use that match `filter`; at most 100,000.
    pub(crate) async fn subjects(&self, stream: &str, filter: &str) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Info {
            state: State,
        }
        #[derive(Deserialize)]
        struct State {
            #[serde(default)]
            subjects: BTreeMap<String, u64>,
        }
        let info: Info = self.api(format!("STREAM.INFO.{stream}"), &json!({ "subjects_filter": filter })).await?;
        Ok(info.state.subjects.into_keys().collect())
    }
}

impl Stored {
    /// A stored message as a republish or a direct read passes it on.
    pub fn relayed(message: async_nats::Message) -> Result<Self> {
        let read = || {
            let headers = message.headers.as_ref()?;
            let sequence = headers.get_last(header::NATS_SEQUENCE)?.as_str().parse().ok()?;
            Some((headers.get_last(header::NATS_SUBJECT)?.to_string(), sequence))
        };
        let (subject, sequence) = read().ok_or_else(|| Error::Unreadable("a relayed message has no origin".into()))?;
        Ok(Self { subject, sequence, payload: message.payload })
    }
}
