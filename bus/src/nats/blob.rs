//! Messages made of a JSON head and a body, where a large body is stored apart, in parts.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use toolfleet_protocol::Timestamp;

use super::Write;
use crate::{
    Bus, Error, Result,
    calls::{CALLER_PATIENCE, persist},
};

const INLINE_BYTES: usize = 128 * 1024;
const PART_BYTES: usize = 512 * 1024;
/// Starts a body that is a [`Blob`]. No JSON text starts with it.
const BLOB_MARK: &[u8] = b"@";

/// The body of a message, which [`Bus::load`] turns into bytes.
#[derive(Debug, Clone)]
pub struct Body(Bytes);

#[derive(Serialize, Deserialize)]
struct Blob {
    stream: String,
    subject: String,
    first_sequence: u64,
    bytes: usize,
}

/// Where the parts of a body go, should it be large.
pub struct BlobHome {
    pub stream: &'static str,
    pub subject: String,
    pub ttl: Option<Duration>,
}

pub fn frame(head: &impl Serialize, body: &Body) -> Bytes {
    let mut message = Vec::with_capacity(384 + body.0.len());
    serde_json::to_writer(&mut message, head).expect("a head is JSON");
    message.push(b'\n');
    message.extend_from_slice(&body.0);
    message.into()
}

pub fn unframe<Head: DeserializeOwned>(message: &Bytes) -> Result<(Head, Body)> {
    let end = memchr::memchr(b'\n', message).ok_or_else(|| Error::Unreadable("a message has no head".into()))?;
    Ok((serde_json::from_slice(&message[..end])?, Body(message.slice(end + 1..))))
}

impl Body {
    pub(crate) fn inline(bytes: Bytes) -> Self {
        Self(bytes)
    }

    /// For keeping in a row what [`Bus::store_blob`] gave.
    pub(crate) fn into_text(self) -> String {
        String::from_utf8_lossy(&self.0).into()
    }

    /// Whether loading the body needs no request.
    pub fn is_inline(&self) -> bool {
        !self.0.starts_with(BLOB_MARK)
    }

    /// How much memory the body takes until it is loaded.
    pub fn held_bytes(&self) -> usize {
        self.0.len()
    }
}

impl Bus {
    /// Makes a body of JSON text, storing it first if it is too large to travel in its message.
    pub(crate) async fn stow(&self, bytes: Bytes, home: impl FnOnce() -> BlobHome) -> Result<Body> {
        let largest_message = self.client.max_payload();
        if bytes.len() <= INLINE_BYTES.min(largest_message / 4) {
            return Ok(Body(bytes));
        }
        Box::pin(self.store_blob(bytes, home())).await
    }

    /// Stores any bytes in parts.
    pub(crate) async fn store_blob(&self, bytes: Bytes, home: BlobHome) -> Result<Body> {
        let part_bytes = PART_BYTES.min(self.client.max_payload() / 2);
        let subject = format!("{}.{}-{:x}", home.subject, Timestamp::now().micros(), fastrand::u32(..));
        let part = |index: usize| Write {
            ttl: home.ttl,
            ..Write::new(
                format!("{subject}.{index}"),
                bytes.slice(index * part_bytes..bytes.len().min((index + 1) * part_bytes)),
            )
        };
        let parts = stream::iter(0..bytes.len().div_ceil(part_bytes)).map(part);
        let stored = parts.map(|write| async move { self.store(&write).await }).buffered(4);
        // Nothing refers to the parts yet, so it does not matter whether an unconfirmed one was stored.
        let sequences: Vec<u64> = stored.try_collect().await.map_err(|error| match error {
            Error::Unconfirmed => Error::unavailable(error),
            other => other,
        })?;
        let first_sequence = sequences.into_iter().min().unwrap_or_default();
        let blob = Blob { stream: home.stream.into(), subject, first_sequence, bytes: bytes.len() };
        Ok(Body([BLOB_MARK, &serde_json::to_vec(&blob)?].concat().into()))
    }

    pub async fn load(&self, body: &Body) -> Result<Bytes> {
        match body.0.strip_prefix(BLOB_MARK) {
            None => Ok(body.0.clone()),
            Some(blob) => {
                let blob = serde_json::from_slice(blob)?;
                Box::pin(persist(Some(CALLER_PATIENCE), || self.load_blob(&blob))).await
            }
        }
    }

    async fn load_blob(&self, blob: &Blob) -> Result<Bytes> {
        let mut bytes = BytesMut::with_capacity(blob.bytes);
        let (filter, mut from, mut index) = (format!("{}.*", blob.subject), blob.first_sequence, 0);
        while bytes.len() < blob.bytes {
            let mut parts = self.page(&blob.stream, &filter, from, 64).await?;
            let expected = |index: usize| format!("{}.{index}", blob.subject);
            if parts.first().is_none_or(|part| part.subject != expected(index)) {
                // The replica lags, or the parts were stored out of order: the leader knows.
                parts = vec![self.last_since(&blob.stream, &expected(index), 0).await?.ok_or(Error::Gone)?];
            }
            for part in parts {
                if part.subject != expected(index) {
                    break;
                }
                bytes.extend_from_slice(&part.payload);
                (from, index) = (part.sequence + 1, index + 1);
            }
        }
        Ok(bytes.freeze())
    }
}
