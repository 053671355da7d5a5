//! Reads the body of an answer into a call's `data`.

use reqwest::{Response, header::CONTENT_TYPE};
use toolfleet_protocol::{Failure, FailureKind, Json, bounds};
use toolfleet_worker::Run;

use super::client::{host, root_cause};
use crate::payload;

/// An error page is read up to here.
const ERROR_BYTES: usize = 256 << 10;

/// Reads a successful answer. With `stream`, one that arrives bit by bit is also sent on as chunks.
pub async fn read(response: &mut Response, stream: Option<&Run>) -> Result<Json, Failure> {
    let media_type = MediaType::of(response);
    let length = response.content_length();
    if length.is_some_and(|length| length > bounds::RESULT_BYTES as u64) {
        return Err(Failure::too_large());
    }
    let stream = stream.filter(|_| length.is_none() || media_type.is_stream());
    let mut body = Vec::with_capacity(length.unwrap_or(0) as usize);
    loop {
        let piece = response.chunk().await.map_err(|error| {
            let message = format!("the answer of {} broke off: {}", host(response.url()), root_cause(&error));
            Failure::new(FailureKind::Lost, message)
        })?;
        let Some(piece) = piece else { return Ok(media_type.data(&body)) };
        payload::append(&mut body, &piece)?;
        if let Some(run) = stream {
            run.write(&piece).await?;
        }
    }
}

/// Reads as much of a failed answer as comes: its status says what happened already.
pub async fn read_error(response: &mut Response) -> Json {
    let mut body = Vec::new();
    while body.len() < ERROR_BYTES
        && let Ok(Some(piece)) = response.chunk().await
    {
        body.extend_from_slice(&piece);
    }
    if body.len() >= ERROR_BYTES {
        // Cut between words, since half of a secret would not be masked.
        body.truncate(body[..ERROR_BYTES].iter().rposition(|byte| b" \n\"<".contains(byte)).unwrap_or(0));
    }
    MediaType::of(response).data(&body)
}

struct MediaType {
    essence: String,
    charset: Option<&'static encoding_rs::Encoding>,
}

impl MediaType {
    fn of(response: &Response) -> Self {
        let header = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let header = header.unwrap_or_default().to_lowercase();
        let mut parts = header.split(';').map(str::trim);
        let essence = parts.next().unwrap_or_default().to_owned();
        let charset = parts.find_map(|part| part.strip_prefix("charset="));
        Self {
            essence,
            charset: charset.and_then(|name| encoding_rs::Encoding::for_label(name.trim_matches('"').as_bytes())),
        }
    }

    fn is_stream(&self) -> bool {
        ["event-stream", "ndjson", "jsonl", "json-seq"].iter().any(|ending| self.essence.ends_with(ending))
    }

    fn is_text(&self) -> bool {
        let endings = ["json", "xml", "yaml", "toml", "javascript", "urlencoded", "graphql", "sql", "csv"];
        self.essence.is_empty()
            || self.essence.starts_with("text/")
            || self.charset.is_some()
            || self.is_stream()
            || endings.iter().any(|ending| self.essence.ends_with(ending))
    }

    fn data(&self, body: &[u8]) -> Json {
        let name = if self.essence.is_empty() { payload::BINARY } else { &self.essence };
        if body.is_empty() && !self.essence.starts_with("text/") {
            return Json::null();
        } else if !self.is_text() {
            return payload::binary(body, name);
        }
        let decoded =
            self.charset.and_then(|charset| charset.decode_without_bom_handling_and_without_replacement(body));
        let body = decoded.as_deref().map_or(body, str::as_bytes);
        let is_json = self.essence.ends_with("/json") || self.essence.ends_with("+json");
        let json = is_json.then(|| Json::from_slice(payload::without_bom(body)).ok()).flatten();
        json.unwrap_or_else(|| payload::text_or_binary(body, name))
    }
}
