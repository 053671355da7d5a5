//! Requests to JetStream, with errors that tell "not done" from "perhaps done".

use std::time::Duration;

use async_nats::{HeaderMap, Request, RequestErrorKind, Subject, header};
use bytes::Bytes;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Bus, Error, Result};

/// How long one request may take.
pub const PATIENCE: Duration = Duration::from_secs(3);

/// A message as a stream holds it.
#[derive(Debug, Clone)]
pub struct Stored {
    pub subject: String,
    pub sequence: u64,
    pub payload: Bytes,
}

/// A message for a stream.
#[derive(Debug, Clone)]
pub struct Write {
    pub subject: Subject,
    pub payload: Bytes,
    /// Store it only if this is the sequence of the last message on the subject; 0 for none.
    pub after: Option<u64>,
    /// The subjects that `after` speaks of, if not just the message's own.
    pub among: Option<String>,
    pub ttl: Option<Duration>,
}

impl Write {
    pub fn new(subject: impl Into<Subject>, payload: Bytes) -> Self {
        Self { subject: subject.into(), payload, after: None, among: None, ttl: None }
    }

    pub fn headers(&self) -> HeaderMap {
        const AMONG: header::HeaderName =
            header::HeaderName::from_static("Nats-Expected-Last-Subject-Sequence-Subject");
        let mut headers = HeaderMap::new();
        if let Some(after) = self.after {
            headers.insert(header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, after.to_string());
        }
        if let Some(among) = &self.among {
            headers.insert(AMONG, among.as_str());
        }
        if let Some(ttl) = self.ttl {
            headers.insert(header::NATS_MESSAGE_TTL, (ttl.as_secs() + 1).to_string());
        }
        headers
    }
}

#[derive(Deserialize)]
struct Reply {
    error: Option<Refusal>,
    #[serde(default)]
    seq: u64,
}

#[derive(Deserialize)]
struct Refusal {
    #[serde(default)]
    err_code: u32,
    #[serde(default)]
    description: String,
}

impl Bus {
    pub(crate) async fn request(&self, subject: Subject, headers: Option<HeaderMap>, payload: Bytes) -> Result<Bytes> {
        // The client would buffer the request, and send it long after we have given up on it.
        self.require_connection()?;
        let mut request = Request::new().payload(payload).timeout(Some(PATIENCE));
        request.headers = headers.filter(|headers| !headers.is_empty());
        match self.client.send_request(subject, request).await {
            Ok(reply) => Ok(reply.payload),
            Err(error) => Err(match error.kind() {
                RequestErrorKind::NoResponders => Error::unavailable("a stream is missing or has no leader"),
                RequestErrorKind::MaxPayloadExceeded => Error::Unsuitable(error.to_string()),
                _ => Error::Unconfirmed,
            }),
        }
    }

    /// Sends a message that nobody confirms, or drops it while there is no connection.
    pub(crate) async fn tell(&self, subject: impl Into<Subject>, payload: Bytes) {
        if self.connected_since().is_some() {
            let _ = self.client.publish(subject.into(), payload).await;
        }
    }

    /// Calls `$JS.API.<operation>`.
    pub(crate) async fn api<T: DeserializeOwned>(&self, operation: String, body: &Value) -> Result<T> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let reply = self.request(format!("$JS.API.{operation}").into(), None, body.into()).await?;
        sequence_or_error(&reply)?;
        Ok(serde_json::from_slice(&reply)?)
    }

    /// Stores one message, and gives its sequence.
    pub(crate) async fn store(&self, write: &Write) -> Result<u64> {
        self.store_message(write.subject.clone(), write.headers(), write.payload.clone()).await
    }

    pub(crate) async fn store_message(&self, subject: Subject, headers: HeaderMap, payload: Bytes) -> Result<u64> {
        sequence_or_error(&self.request(subject, Some(headers), payload).await?)
    }

    /// Removes the messages that match `filter` (unset, all) and come before sequence `below` (unset, all).
    pub(crate) async fn purge(&self, stream: &str, filter: Option<&str>, below: Option<u64>) -> Result<()> {
        // Nothing comes before sequence 1, and to NATS a bound of 0 means everything.
        if below.is_some_and(|below| below <= 1) {
            return Ok(());
        }
        if self.free_disk() == Some(0) {
            return Err(Error::Full("a purge on a full disk can deadlock the server".into()));
        }
        let body = json!({ "filter": filter.unwrap_or_default(), "seq": below.unwrap_or(0) });
        self.api::<Value>(format!("STREAM.PURGE.{stream}"), &body).await.map(drop)
    }
}

fn sequence_or_error(reply: &[u8]) -> Result<u64> {
    let Reply { error, seq } = serde_json::from_slice(reply)?;
    let Some(Refusal { err_code, description }) = error else { return Ok(seq) };
    Err(match err_code {
        // A wrong last sequence, and a name in use.
        10071 | 10058 => Error::Conflict,
        // No such message.
        10037 => Error::Gone,
        10059 => Error::NoSuchStream,
        // The limits of the server, the account or the stream.
        10002 | 10023 | 10028 | 10047 | 10077 | 10122 => Error::Full(description),
        // No servers of a cluster can take a new stream.
        10005 if description.contains("insufficient storage") => Error::Full(description),
        // That includes 10164, which only says that another write to the subject is still in flight.
        _ => Error::Unavailable(description),
    })
}
