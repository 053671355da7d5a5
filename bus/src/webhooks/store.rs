//! Each agent's queue of undelivered events, and the status of its webhook.

use std::collections::HashMap;

use futures::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use toolfleet_protocol::{Envelope, Tenant, WebhookStatus};

use super::{BatchInfo, OpenBatch, WebhookEvent, batch};
use crate::{
    Error, Result,
    calls::Journal,
    nats::{StoredMessage, Write, jetstream, listing, read, retry},
    stores::{Account, AccountKind},
    streams::{TableStream, WEBHOOK_STREAM},
    table::Table,
};

const STREAM: &str = WEBHOOK_STREAM.0;
const ADDITIONS: &str = "tf.webhook_added";
const PAGE: usize = 1000;

/// Names an agent's queue, which is one subject.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WebhookQueue {
    pub tenant: Tenant,
    pub agent_id: String,
    /// The key of the agent's row.
    pub account: String,
}

#[derive(Clone)]
pub struct WebhookStore {
    journal: Journal,
}

impl WebhookQueue {
    /// An operator has none.
    pub fn of_account(account: &Account) -> Option<Self> {
        Some(Self::new(account.tenant()?, &account.id, &account.name))
    }

    pub(crate) fn of_call(call: &Envelope) -> Option<Self> {
        Some(Self::new(&call.tenant, call.agent.id.as_ref()?, &call.agent.name))
    }

    fn new(tenant: &Tenant, agent_id: &str, name: &str) -> Self {
        Self { tenant: tenant.clone(), agent_id: agent_id.into(), account: AccountKind::Agent.row(name) }
    }

    fn of_subject(subject: &str) -> Option<Self> {
        let [_, _, tenant, agent_id, account] = Vec::from_iter(subject.split('.'))[..] else { return None };
        Some(Self { tenant: tenant.parse().ok()?, agent_id: agent_id.into(), account: account.into() })
    }

    fn subject(&self) -> String {
        format!("{}.{}.{}", WEBHOOK_STREAM.1, self.status_key(), self.account)
    }

    fn status_key(&self) -> String {
        format!("{}.{}", self.tenant, self.agent_id)
    }
}

impl WebhookStore {
    pub fn new(journal: &Journal) -> Self {
        Self { journal: journal.clone() }
    }

    /// Keeps trying while NATS is away, and may then store a batch twice.
    pub(crate) async fn append(&self, queue: &WebhookQueue, events: OpenBatch) -> Result<()> {
        let (nats, mut newest) = (self.journal.nats(), 0);
        for message in events.into_messages(nats.max_payload()) {
            let write = Write::new(queue.subject(), message);
            newest = retry(None, || jetstream::store(nats, &write)).await?;
        }
        nats.tell(ADDITIONS, serde_json::to_vec(&(queue, newest))?.into()).await;
        Ok(())
    }

    /// Queues as they grow, each with the sequence of its newest batch. Some may be missed.
    pub async fn additions(&self) -> Result<impl Stream<Item = (WebhookQueue, u64)> + Unpin + use<>> {
        let messages = self.journal.nats().subscribe(ADDITIONS).await?;
        Ok(messages.filter_map(|message| std::future::ready(serde_json::from_slice(&message.payload).ok())))
    }

    /// The queues that are not empty.
    pub async fn queues(&self) -> Result<Vec<WebhookQueue>> {
        let subjects = listing::subjects(self.journal.nats(), STREAM, ">").await?;
        Ok(subjects.iter().filter_map(|subject| WebhookQueue::of_subject(subject)).collect())
    }

    /// Some of the batches that follow sequence `after`. A replica that lags is passed over if `newest` shows it.
    pub async fn batches(&self, queue: &WebhookQueue, after: u64, newest: u64) -> Result<Vec<BatchInfo>> {
        Ok(self.messages(queue, after + 1, PAGE, newest > after).await?.iter().map(BatchInfo::of).collect())
    }

    /// Gives [`Error::Gone`] if the batch or its tenant has been removed. Keeps trying while NATS is away.
    pub async fn load(&self, queue: &WebhookQueue, sequence: u64) -> Result<Vec<WebhookEvent>> {
        let load = || async {
            let message = self.messages(queue, sequence, 1, true).await?.pop();
            let message = message.filter(|message| message.sequence == sequence).ok_or(Error::Gone)?;
            let key = self.journal.keys().by_name(&queue.tenant).await?.ok_or(Error::Gone)?;
            batch::decrypt(&key, &message.payload)
        };
        retry(None, load).await
    }

    /// Keeps trying while NATS is away.
    pub async fn remove(&self, sequence: u64) -> Result<()> {
        retry(None, || jetstream::delete_message(self.journal.nats(), STREAM, sequence)).await
    }

    pub async fn remove_below(&self, queue: &WebhookQueue, sequence: u64) -> Result<()> {
        jetstream::purge(self.journal.nats(), STREAM, Some(&queue.subject()), Some(sequence)).await
    }

    /// For an agent that no longer has a webhook.
    pub async fn clear(&self, queue: &WebhookQueue) -> Result<()> {
        self.status_rows().purge(&queue.status_key()).await?;
        jetstream::purge(self.journal.nats(), STREAM, Some(&queue.subject()), None).await
    }

    pub async fn status(&self, queue: &WebhookQueue) -> Result<WebhookStatus> {
        Ok(self.status_rows().get(&queue.status_key()).await?.row.unwrap_or_default())
    }

    pub async fn set_status(&self, queue: &WebhookQueue, status: &WebhookStatus) -> Result<()> {
        match *status == WebhookStatus::default() {
            true => self.status_rows().delete(&queue.status_key()).await,
            false => self.status_rows().put(&queue.status_key(), status, None).await.map(drop),
        }
    }

    /// Those that are not the default, by their agents' ids.
    pub async fn statuses(&self) -> Result<HashMap<String, WebhookStatus>> {
        let (mut statuses, mut revision) = (HashMap::new(), 0);
        loop {
            let page = self.status_rows().page(revision, PAGE).await?;
            let Some((_, last)) = page.last() else { return Ok(statuses) };
            revision = last.revision;
            statuses
                .extend(page.into_iter().filter_map(|(key, it)| Some((key.split_once('.')?.1.to_owned(), it.row?))));
        }
    }

    /// If one `is_expected` and a replica has none, the leader is asked.
    async fn messages(
        &self,
        queue: &WebhookQueue,
        from: u64,
        count: usize,
        is_expected: bool,
    ) -> Result<Vec<StoredMessage>> {
        let (nats, subject) = (self.journal.nats(), queue.subject());
        let mut messages = read::page(nats, STREAM, &subject, from, count).await?;
        if messages.is_empty() && is_expected {
            messages.extend(read::next(nats, STREAM, &subject, from).await?);
        }
        Ok(messages)
    }

    fn status_rows(&self) -> Table<WebhookStatus> {
        Table::new(self.journal.streams(), TableStream::Data, "webhooks")
    }
}
