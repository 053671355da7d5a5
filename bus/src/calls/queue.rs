//! The queue: one consumer per lane, which delivers entries under a lease until they are acknowledged.

use std::time::Duration;

use async_nats::{StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::Instant;
use toolfleet_protocol::Envelope;

use super::{
    Entry, Lane,
    log::{CALLER_PATIENCE, persist},
};
use crate::{Bus, Error, Result};

/// Holds until a worker sets its own.
const DEFAULT_LEASE: Duration = Duration::from_secs(30);
/// How many calls of one lane may be with workers at once, running or waiting.
const MAX_DELIVERED: usize = 100_000;
/// How long past its end a pull is waited for, before it counts as lost.
const PULL_SLACK: Duration = Duration::from_secs(2);

/// One handing-out of a queue entry.
#[derive(Debug)]
pub struct Delivery {
    pub entry: Entry,
    /// Whether the entry has been handed out before.
    pub repeated: bool,
    /// How many entries the lane had left to hand out for the first time.
    pub behind: usize,
    bus: Bus,
    reply: Subject,
}

/// Takes entries from one lane, never more than were asked for.
pub struct LanePull {
    bus: Bus,
    request: Subject,
    inbox: Subject,
    messages: Subscriber,
    wanted: usize,
    lost_at: Instant,
}

impl Bus {
    /// Creates the lane's consumer if it is missing. That must come before its first entry, or nothing protects it.
    pub async fn open_lane(&self, lane: &Lane) -> Result<()> {
        match persist(Some(CALLER_PATIENCE), || self.configure(lane, DEFAULT_LEASE, "create")).await {
            Err(Error::Conflict) => Ok(()),
            result => result,
        }
    }

    /// Creates the lane's consumer, or changes its lease.
    pub async fn set_lease(&self, lane: &Lane, lease: Duration) -> Result<()> {
        self.configure(lane, lease, "").await
    }

    async fn configure(&self, lane: &Lane, lease: Duration, action: &str) -> Result<()> {
        let (stream, consumer) = (lane.shard().stream(), lane.consumer());
        let config = json!({
            "durable_name": consumer,
            "filter_subject": lane.entries(),
            "ack_policy": "explicit",
            "deliver_policy": "all",
            "ack_wait": lease.as_nanos() as u64,
            "max_ack_pending": MAX_DELIVERED,
            "max_waiting": 10_000,
        });
        let body = json!({ "stream_name": stream, "config": config, "action": action });
        self.api::<Value>(format!("CONSUMER.CREATE.{stream}.{consumer}"), &body).await.map(drop)
    }

    pub(crate) async fn close_lane(&self, lane: &Lane) -> Result<()> {
        let operation = format!("CONSUMER.DELETE.{}.{}", lane.shard().stream(), lane.consumer());
        match self.api::<Value>(operation, &json!({})).await {
            Ok(_) | Err(Error::Gone) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub async fn pull_from(&self, lane: &Lane) -> Result<LanePull> {
        let request = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", lane.shard().stream(), lane.consumer()).into();
        let inbox = Subject::from(self.client.new_inbox());
        let messages = self.client.subscribe(inbox.clone()).await.map_err(Error::unavailable)?;
        Ok(LanePull { bus: self.clone(), request, inbox, messages, wanted: 0, lost_at: Instant::now() })
    }
}

impl LanePull {
    /// Asks for up to `count` entries: those that are there, and those that come within `linger`.
    pub async fn ask(&mut self, count: usize, linger: Duration) -> Result<()> {
        self.bus.connected_since().ok_or_else(|| Error::unavailable("there is no connection"))?;
        let body = match linger.as_nanos() {
            0 => format!(r#"{{"batch":{count},"no_wait":true}}"#),
            nanos => format!(r#"{{"batch":{count},"expires":{nanos}}}"#),
        };
        (self.wanted, self.lost_at) = (count, Instant::now() + linger + PULL_SLACK);
        self.bus
            .client
            .publish_with_reply(self.request.clone(), self.inbox.clone(), body.into())
            .await
            .map_err(Error::unavailable)
    }

    /// The next entry asked for, or `None` when no more will come. After an error, drop this pull.
    pub async fn next(&mut self) -> Result<Option<Delivery>> {
        while self.wanted > 0 {
            let message = tokio::time::timeout_at(self.lost_at, self.messages.next()).await;
            let message = message.ok().flatten().ok_or(Error::Unconfirmed)?;
            match message.status {
                None | Some(StatusCode::OK) => self.wanted -= 1,
                Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT) => break,
                Some(status) => return Err(Error::Unavailable(format!("a pull ended with status {status}"))),
            }
            match Delivery::read(&self.bus, message) {
                Ok(delivery) => return Ok(Some(delivery)),
                // Left unacknowledged, so that it goes to a newer worker when its lease ends.
                Err(error) => tracing::warn!(%error, "skipped a queue entry"),
            }
        }
        self.wanted = 0;
        Ok(None)
    }
}

impl Delivery {
    fn read(bus: &Bus, message: async_nats::Message) -> Result<Self> {
        let message = async_nats::jetstream::Message { message, context: bus.jetstream.clone() };
        let info = message.info().map_err(|error| Error::Unreadable(error.to_string()))?;
        let (entry, repeated) = (Entry::read(info.stream_sequence, &message.payload)?, info.delivered > 1);
        let behind = info.pending as usize;
        if entry.envelope.v > Envelope::FORMAT {
            return Err(Error::Unreadable(format!(
                "the call is in format {}, so upgrade this worker",
                entry.envelope.v
            )));
        }
        Ok(Self {
            entry,
            repeated,
            behind,
            bus: bus.clone(),
            reply: message.message.reply.expect("it had delivery info"),
        })
    }

    /// Takes the entry off the queue. Only for a call that has ended: the sweeper removes what is acknowledged.
    pub async fn acknowledge(&self) {
        self.bus.tell(self.reply.clone(), Bytes::new()).await;
    }

    pub async fn renew_lease(&self) {
        self.bus.tell(self.reply.clone(), Bytes::from_static(b"+WPI")).await;
    }

    /// Has the entry delivered again after `delay`.
    pub async fn put_back(&self, delay: Duration) {
        let verdict = match delay.as_nanos() {
            0 => "-NAK".to_owned(),
            nanos => format!(r#"-NAK {{"delay":{nanos}}}"#),
        };
        self.bus.tell(self.reply.clone(), verdict.into()).await;
    }
}
