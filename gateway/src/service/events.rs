//! A call's events as a stream that can be resumed from any cursor.

use std::{fmt, str::FromStr};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use toolfleet_bus::{Error, Record};
use toolfleet_protocol::{Call, CallError, Code, Event, EventLine, Events};

use super::{Refusal, Watch, hang_up::Reader};

/// An event's place in its call's log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cursor {
    sequence: u64,
    index: usize,
}

/// Events that were stored together.
pub struct EventBatch {
    /// Absent for the `expired` ending of a call that is no longer stored.
    sequence: Option<u64>,
    lines: Bytes,
    skip: usize,
}

impl EventBatch {
    /// A lone `finished` event that is not in any log.
    pub fn unstored_ending(call: Call) -> Self {
        Self { sequence: None, lines: Events::of(&Event::Finished(call)).into(), skip: 0 }
    }

    pub fn events(self) -> impl Iterator<Item = (Option<Cursor>, EventLine)> {
        let cursor = move |index| self.sequence.map(|sequence| Cursor { sequence, index });
        EventLine::split(self.lines).enumerate().skip(self.skip).map(move |(index, line)| (cursor(index), line))
    }
}

struct Reading {
    watch: Watch,
    /// The sequence of the last batch given out.
    position: u64,
    first: Option<EventBatch>,
    done: bool,
}

impl Watch {
    /// The events after `cursor`, or all. The stream ends with `finished`, or early if NATS stays away or the
    /// caller's key is revoked.
    pub async fn events(
        self,
        cursor: Option<Cursor>,
    ) -> Result<impl Stream<Item = EventBatch> + Send + use<>, CallError> {
        let (sequence, skip) =
            cursor.map_or((self.entry_sequence, 0), |cursor| (cursor.sequence, cursor.index.saturating_add(1)));
        let mut reading = Reading { watch: self, position: sequence, first: None, done: false };
        let lines = if sequence == reading.watch.entry_sequence {
            reading.acceptance()
        } else {
            let foreign = || CallError::new(Code::InvalidRequest, "the cursor is not one of this call's");
            let record = reading.watch.follower.at(sequence).await?.ok_or_else(foreign)?;
            reading.load(&record).await?
        };
        reading.first = Some(EventBatch { sequence: Some(sequence), lines, skip });
        let lapsed = reading.watch.service.clone().pass_lapses(reading.watch.pass.clone());
        Ok(stream::unfold(reading, |mut reading| async { Some((reading.next().await?, reading)) }).take_until(lapsed))
    }
}

impl Reading {
    fn acceptance(&self) -> Bytes {
        let envelope = self.watch.envelope();
        let mut events = Events::of(&Event::Accepted { id: envelope.id });
        envelope.waiting.iter().for_each(|waiting| events.push(&Event::Waiting(waiting.clone())));
        events.into()
    }

    async fn load(&mut self, record: &Record) -> Result<Bytes, Error> {
        let lines = self.watch.mask.bytes(self.watch.service.bus.load(&record.events).await?);
        self.position = record.sequence;
        if record.is_ending() {
            self.watch.request.answered(record.state.error);
            self.watch.ending_delivered().await;
            self.finish();
        }
        Ok(lines)
    }

    fn finish(&mut self) {
        self.done = true;
        self.watch.reader.iter_mut().for_each(Reader::saw_the_end);
    }

    async fn next(&mut self) -> Option<EventBatch> {
        if self.first.is_some() || self.done {
            return self.first.take();
        }
        let lines = match self.watch.follower.after(self.position).await {
            Ok(record) => self.load(&record).await,
            Err(error) => Err(error),
        };
        match lines {
            Ok(lines) => Some(EventBatch { sequence: Some(self.position), lines, skip: 0 }),
            Err(error @ Error::Gone) => {
                self.finish();
                Some(EventBatch::unstored_ending(*Refusal::cut_short(self.watch.envelope(), 0, error.into()).0))
            }
            Err(_) => None,
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(to, "{:x}-{:x}", self.sequence, self.index)
    }
}

impl FromStr for Cursor {
    type Err = CallError;

    fn from_str(text: &str) -> Result<Self, CallError> {
        let parse = |(sequence, index)| {
            Some(Self {
                sequence: u64::from_str_radix(sequence, 16).ok()?,
                index: usize::from_str_radix(index, 16).ok()?,
            })
        };
        let invalid = || CallError::new(Code::InvalidRequest, "the cursor is not the `id` of an event");
        text.split_once('-').and_then(parse).filter(|cursor| cursor.sequence < i64::MAX as u64).ok_or_else(invalid)
    }
}
