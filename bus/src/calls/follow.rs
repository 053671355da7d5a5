//! Reading a call's records as they come, with no gap and no repeat.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use toolfleet_protocol::{Envelope, Timestamp};

use super::{
    CallSubjects, Head, Live, Record,
    live::Listener,
    log::{CALLER_PATIENCE, persist},
};
use crate::{Bus, Error, Result};

/// After this much silence the log is read, in case a live record was lost. The wait doubles up to the longest.
const FIRST_SILENCE: Duration = Duration::from_millis(250);
const LONGEST_SILENCE: Duration = Duration::from_secs(4);
/// All of a gateway's followers together read the log about this often, so that a crowd does not slow what it waits for.
const BETWEEN_READS: Duration = Duration::from_millis(2);

pub struct Follower {
    bus: Bus,
    envelope: Arc<Envelope>,
    listener: Listener,
    /// Records read from the log and not yet given out.
    ahead: VecDeque<Record>,
    /// The newest sequence known to be in the log.
    newest: u64,
    silence: Duration,
    read_at: Instant,
    is_new: bool,
}

impl Live {
    /// Starts to listen for a call that is about to be queued.
    pub async fn expect(&self, envelope: Arc<Envelope>) -> Result<Follower> {
        let listener = self.listen(envelope.id).await?;
        let (bus, ahead) = (self.bus().clone(), VecDeque::new());
        Ok(Follower {
            bus,
            envelope,
            listener,
            ahead,
            newest: 0,
            silence: FIRST_SILENCE,
            read_at: Instant::now(),
            is_new: true,
        })
    }

    /// Starts to follow a call that may have records already.
    pub async fn follow(&self, envelope: Arc<Envelope>) -> Result<Follower> {
        Ok(Follower { silence: Duration::ZERO, is_new: false, ..self.expect(envelope).await? })
    }
}

impl Follower {
    pub fn envelope(&self) -> &Arc<Envelope> {
        &self.envelope
    }

    /// Whether the call had no records when this follower began.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Waits for the last record, skipping the others.
    pub async fn ending(&mut self) -> Result<Record> {
        loop {
            if let Some(record) = self.news().await?.filter(Record::is_ending) {
                return Ok(record);
            }
        }
    }

    /// Waits for the record that follows the one, or the entry, at `position`.
    pub async fn after(&mut self, position: u64) -> Result<Record> {
        loop {
            let record = match self.ahead.pop_front() {
                Some(record) if record.after > position => return Err(Error::Gone),
                Some(record) => Some(record),
                None if self.newest > position => Box::pin(self.read_ahead(position)).await.map(|()| None)?,
                None => self.news().await?,
            };
            if let Some(record) = record {
                self.newest = self.newest.max(record.sequence);
                if record.after == position {
                    return Ok(record);
                }
            }
        }
    }

    /// The record stored at `sequence`, for resuming in the middle of one.
    pub async fn at(&self, sequence: u64) -> Result<Option<Record>> {
        let (stream, log) = self.place();
        let read = async || match self.bus.first(&stream, &log, sequence).await? {
            None if self
                .bus
                .last_since(&stream, &log, sequence)
                .await?
                .is_some_and(|last| last.sequence >= sequence) =>
            {
                Err(Error::unavailable("a stream has a new leader"))
            }
            stored => Ok(stored),
        };
        let stored = persist(Some(CALLER_PATIENCE), read).await?;
        stored
            .filter(|stored| stored.sequence == sequence && !stored.subject.ends_with(".held"))
            .as_ref()
            .map(Record::read)
            .transpose()
    }

    /// The next live record or, after a silence, the log's last one.
    async fn news(&mut self) -> Result<Option<Record>> {
        while !self.silence.is_zero() {
            let wait = self.silence.min(self.envelope.deadline.remaining().max(FIRST_SILENCE / 10));
            if let Ok(record) = tokio::time::timeout(wait, self.listener.next()).await {
                return Ok(Some(record));
            }
            let has_turn = self.read_at.elapsed() >= BETWEEN_READS * self.listener.crowd();
            let was_cut_off = self.bus.connected_since().is_none_or(|since| since > self.read_at);
            if has_turn || was_cut_off || self.envelope.deadline.remaining().is_zero() {
                break;
            }
        }
        self.read_at = Instant::now();
        let head = Box::pin(self.bus.settled_head(&self.envelope)).await;
        self.silence = (self.silence * 2).clamp(FIRST_SILENCE, LONGEST_SILENCE);
        match head {
            Ok(Head::Record(record)) => Ok(Some(record)),
            Ok(Head::Entry { sequence }) => {
                // The entry of an approved call is not passed on live.
                self.newest = self.newest.max(sequence);
                Ok(None)
            }
            Err(error) => self.wait_out(error).await.map(|()| None),
        }
    }

    async fn read_ahead(&mut self, position: u64) -> Result<()> {
        let (stream, log) = self.place();
        let page = match self.bus.small_page(&stream, &log, position + 1, 256).await {
            // The replica that answered may lag.
            Ok(page) if page.is_empty() => self.bus.first(&stream, &log, position + 1).await.map(Vec::from_iter),
            page => page,
        };
        match page {
            // So may a leader that has been replaced. Whether the call is gone, only its head tells for sure.
            Ok(page) if page.is_empty() => (self.newest, self.silence) = (position, Duration::ZERO),
            Ok(page) => self.ahead = page.iter().map(Record::read).collect::<Result<_>>()?,
            Err(error) => self.wait_out(error).await?,
        }
        Ok(())
    }

    /// The stream and the subjects of the call's records.
    fn place(&self) -> (String, String) {
        let subjects = CallSubjects::of(&self.envelope);
        (subjects.stream(), if self.envelope.is_held() { subjects.everything() } else { subjects.log() })
    }

    /// Sits out an outage for as long as the call may still be running.
    async fn wait_out(&self, error: Error) -> Result<()> {
        if !error.may_pass() || Timestamp::now() > self.envelope.deadline + CALLER_PATIENCE {
            return Err(error);
        }
        tokio::time::sleep(FIRST_SILENCE).await;
        Ok(())
    }
}
