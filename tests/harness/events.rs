//! Reads a call's events, as SSE or NDJSON. Dropping the reader hangs up.

use std::{io, ops::Index, pin::Pin};

use base64::prelude::*;
use futures::TryStreamExt;
use reqwest::header::HeaderMap;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, Lines};
use tokio_util::io::StreamReader;

use super::{PATIENCE, Value};

pub struct Events {
    pub headers: HeaderMap,
    /// All that has been read so far.
    pub seen: Vec<Event>,
    /// How many SSE comments have come.
    pub keep_alives: usize,
    lines: Lines<Pin<Box<dyn AsyncBufRead + Send>>>,
}

/// Indexing it indexes its JSON.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Event {
    /// SSE's `event:` and `id:`. Both are empty in NDJSON.
    pub name: String,
    pub cursor: String,
    pub json: Value,
}

impl Events {
    pub fn of(response: reqwest::Response) -> Self {
        let headers = response.headers().clone();
        let body: Pin<Box<dyn AsyncBufRead + Send>> =
            Box::pin(StreamReader::new(response.bytes_stream().map_err(io::Error::other)));
        Self { headers, seen: Vec::new(), keep_alives: 0, lines: body.lines() }
    }

    /// Gives `None` once the stream has ended or broken.
    pub async fn next(&mut self) -> Option<Event> {
        let event = tokio::time::timeout(PATIENCE, self.read()).await;
        let event = event.unwrap_or_else(|_| panic!("no event came after {:?}", self.kinds()))?;
        self.seen.push(event.clone());
        Some(event)
    }

    async fn read(&mut self) -> Option<Event> {
        let mut event = Event::default();
        loop {
            let line = self.lines.next_line().await.ok()??;
            match line.split_once(':') {
                _ if line.trim_start().starts_with('{') => return Some(Event { json: line.parse().ok()?, ..event }),
                Some(("", _)) => self.keep_alives += 1,
                Some(("event", name)) => event.name = name.trim().into(),
                Some(("id", cursor)) => event.cursor = cursor.trim().into(),
                Some(("data", data)) => event.json = data.parse().ok()?,
                None if !event.json.is_null() => return Some(event),
                _ => {}
            }
        }
    }

    /// Reads up to the next event of this type, and gives it.
    pub async fn until(&mut self, kind: &str) -> Event {
        while let Some(event) = self.next().await {
            if event["type"] == kind {
                return event;
            }
        }
        panic!(
            "the stream ended without `{kind}`, after {:?}: {:.2000}",
            self.kinds(),
            format!("{:?}", self.seen.last())
        );
    }

    /// Reads to the end of the stream, and gives its `finished` event.
    pub async fn finish(&mut self) -> Event {
        let finished = self.until("finished").await;
        assert_eq!(self.next().await, None, "an event follows `finished`");
        finished
    }

    /// The call's id, once `accepted` has been read.
    pub fn id(&self) -> &str {
        self.seen.iter().find_map(|event| event["id"].as_str()).expect("an event has named the call")
    }

    /// The types of the events seen.
    pub fn kinds(&self) -> Vec<&str> {
        self.seen.iter().map(|event| event["type"].as_str().unwrap()).collect()
    }

    /// The bytes of the `text` and `base64` chunks seen.
    pub fn output(&self) -> Vec<u8> {
        let pieces = self.seen.iter().filter_map(|event| match event["base64"].as_str() {
            Some(encoded) => Some(BASE64_STANDARD.decode(encoded).unwrap()),
            None => event["text"].as_str().map(Vec::from),
        });
        pieces.collect::<Vec<_>>().concat()
    }
}

impl Index<&str> for Event {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.json[field]
    }
}
