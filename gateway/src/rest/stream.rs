//! Events on the wire: server-sent events, or one JSON object per line.

use std::{convert::Infallible, io::Write};

use axum::{
    body::Body,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};

use super::request;
use crate::{Service, service::EventBatch};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Sse,
    Ndjson,
}

impl Format {
    pub fn accepted(headers: &HeaderMap) -> Option<Self> {
        let named = |item: &str| {
            [Self::Sse, Self::Ndjson].into_iter().find(|format| item.eq_ignore_ascii_case(format.media_type()))
        };
        request::items(headers, "accept").find_map(named)
    }

    fn media_type(self) -> &'static str {
        match self {
            Self::Sse => "text/event-stream",
            Self::Ndjson => "application/x-ndjson",
        }
    }

    fn keep_alive(self) -> Bytes {
        match self {
            Self::Sse => Bytes::from_static(b":\n\n"),
            // JSON allows a space before the next line's object, where a blank line would trip simple readers.
            Self::Ndjson => Bytes::from_static(b" "),
        }
    }

    fn encode(self, batch: EventBatch) -> Bytes {
        let mut wire = Vec::new();
        for (cursor, line) in batch.events() {
            if self == Self::Sse {
                if let Some(cursor) = cursor {
                    let _ = writeln!(wire, "id: {cursor}");
                }
                let _ = write!(wire, "event: {}\ndata: ", line.kind());
            }
            wire.extend_from_slice(&line.0);
            wire.extend_from_slice(if self == Self::Sse { b"\n\n" } else { b"\n" });
        }
        wire.into()
    }
}

pub fn respond(
    service: &Service,
    format: Format,
    batches: impl Stream<Item = EventBatch> + Send + 'static,
) -> Response {
    keep_open(service, format, batches.map(move |batch| format.encode(batch)))
}

/// Sends what is already in `format`, and breaks the silences between.
pub fn keep_open(service: &Service, format: Format, pieces: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let silence = service.settings().keep_alive;
    let wire = stream::unfold(Box::pin(pieces), move |mut pieces| async move {
        let bytes = match tokio::time::timeout(silence, pieces.next()).await {
            Ok(piece) => piece?,
            Err(_) => format.keep_alive(),
        };
        Some((Ok::<_, Infallible>(bytes), pieces))
    });
    let headers = [
        (header::CONTENT_TYPE, format.media_type()),
        // These keep proxies from holding events back to compress or buffer them.
        (header::CACHE_CONTROL, "no-cache, no-transform"),
        (header::HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(wire)).into_response()
}
