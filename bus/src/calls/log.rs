//! A call's log. Each append is conditional on the one before, which gives one ending and fences stale workers.

use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toolfleet_protocol::{
    Call, CallId, Class, Envelope, Event, Events, Status, Tenant, Timestamp,
    lifecycle::{Interruption, State},
};

use super::{CallSubjects, Shard, Signal};
use crate::{
    Body, Bus, Error, Result,
    nats::{BlobHome, Stored, Write, blob_stream, frame, unframe},
};

/// How long a caller waits out a restart or an election of NATS.
pub(crate) const CALLER_PATIENCE: Duration = Duration::from_secs(12);

/// The first message of a call.
#[derive(Debug, Clone)]
pub struct Entry {
    pub sequence: u64,
    pub envelope: Envelope,
    pub arguments: Body,
}

/// One append to a log.
#[derive(Debug, Clone)]
pub struct Record {
    pub sequence: u64,
    /// The sequence of the record or entry before this one, by which a reader sees a gap.
    pub after: u64,
    pub at: Timestamp,
    pub state: State,
    /// Event lines.
    pub events: Body,
}

#[derive(Serialize, Deserialize)]
struct RecordHead<S> {
    after: u64,
    at: Timestamp,
    state: S,
}

/// The last message of a call.
#[derive(Debug, Clone)]
pub enum Head {
    Entry { sequence: u64 },
    Record(Record),
}

impl Entry {
    pub(crate) fn read(sequence: u64, payload: &Bytes) -> Result<Self> {
        let (envelope, arguments) = unframe(payload)?;
        Ok(Self { sequence, envelope, arguments })
    }
}

impl Record {
    pub(crate) fn read(stored: &Stored) -> Result<Self> {
        if stored.subject.ends_with(".call") {
            return Self::of_approval(stored);
        }
        let (RecordHead { after, at, state }, events) = unframe(&stored.payload)?;
        Ok(Self { sequence: stored.sequence, after, at, state, events })
    }

    pub fn is_ending(&self) -> bool {
        self.state.status == Status::Finished
    }
}

impl Head {
    pub fn sequence(&self) -> u64 {
        match self {
            Self::Entry { sequence } | Self::Record(Record { sequence, .. }) => *sequence,
        }
    }

    pub fn state(&self) -> State {
        match self {
            Self::Entry { .. } => State::default(),
            Self::Record(record) => record.state.clone(),
        }
    }

    pub fn ending(&self) -> Option<&Record> {
        match self {
            Self::Record(record) if record.is_ending() => Some(record),
            _ => None,
        }
    }
}

impl Bus {
    /// Makes the body of a call's first message.
    pub async fn body(&self, envelope: &Envelope, json: Bytes) -> Result<Body> {
        self.body_of("call", envelope, json).await
    }

    async fn body_of(&self, kind: &str, envelope: &Envelope, json: Bytes) -> Result<Body> {
        let home = || {
            let (stream, prefix) = blob_stream(envelope.id.class());
            BlobHome { stream, subject: format!("{prefix}.{}.{}.{kind}", envelope.tenant, envelope.id), ttl: None }
        };
        self.stow(json, home).await.inspect_err(|error| self.note_if_full(envelope, error))
    }

    /// Queues a call and gives its entry's sequence, or [`Error::Conflict`] if its id is taken.
    pub async fn accept(&self, envelope: &Envelope, arguments: &Body) -> Result<u64> {
        let subjects = CallSubjects::of(envelope);
        let subject = if envelope.is_held() { subjects.held() } else { subjects.entry() };
        let after = envelope.approved.as_ref().map_or(0, |approved| approved.after);
        self.write_after(envelope, after, Write::new(subject, frame(envelope, arguments)), Some(CALLER_PATIENCE)).await
    }

    /// Queues a call without waiting to hear of it, for one that its caller would miss and send again.
    pub async fn offer(&self, envelope: &Envelope, arguments: &Body) {
        self.tell(CallSubjects::of(envelope).entry(), frame(envelope, arguments)).await;
    }

    /// Appends to the log if `after` is still its last sequence, and else gives [`Error::Conflict`].
    ///
    /// Keeps trying while NATS is away: a result that could not be stored would be lost.
    pub async fn append(&self, envelope: &Envelope, after: u64, state: &State, events: Events) -> Result<u64> {
        let events = Bytes::from(events);
        let events = persist(None, || self.body_of("log", envelope, events.clone())).await?;
        let payload = frame(&RecordHead { after, at: Timestamp::now(), state }, &events);
        self.write_after(envelope, after, Write::new(CallSubjects::of(envelope).log(), payload), None).await
    }

    /// Ends the call, as [`Bus::append`] does.
    pub async fn finish(&self, envelope: &Envelope, after: u64, mut events: Events, call: Call) -> Result<u64> {
        let (error, cached) = (call.error.as_ref().map(|error| error.code), call.cached);
        let state = State { status: Status::Finished, attempts: call.attempts, error, ..State::default() };
        events.push(&Event::Finished(call));
        let sequence = self.append(envelope, after, &state, events).await?;
        toolfleet_telemetry::call_ended(envelope, error, cached);
        Ok(sequence)
    }

    async fn write_after(
        &self,
        envelope: &Envelope,
        after: u64,
        write: Write,
        patience: Option<Duration>,
    ) -> Result<u64> {
        let subjects = CallSubjects::of(envelope);
        let write = Write { after: Some(after), among: Some(subjects.everything()), ..write };
        let group = self.group_commits.get(&Shard::of(envelope.id));
        let (mut retry, mut unconfirmed) = (Retry::new(patience), false);
        loop {
            let mut result = match group {
                Some(group) => group.store(write.clone()).await,
                None => self.store(&write).await,
            };
            if result == Err(Error::Conflict) && (unconfirmed || self.is_in_cluster()) {
                result = Box::pin(self.look_into_conflict(&subjects, after, &write)).await;
            }
            let Err(error) = &result else { return result };
            self.note_if_full(envelope, error);
            unconfirmed |= *error == Error::Unconfirmed;
            let refuse_now = patience.is_some() && matches!(error, Error::Full(_));
            if !error.may_pass() {
                return result;
            } else if refuse_now || !retry.wait().await {
                return if unconfirmed { Err(Error::Unconfirmed) } else { result };
            }
        }
    }

    /// What came first may be our own earlier try, or exist only for a leader that has been replaced.
    async fn look_into_conflict(&self, subjects: &CallSubjects<'_>, after: u64, write: &Write) -> Result<u64> {
        // A claim that has been overtaken since must not start its tool, whereas an entry stands whatever follows.
        let among = if write.subject.ends_with(".log") { subjects.everything() } else { write.subject.to_string() };
        match self.last_since(&subjects.stream(), &among, after).await? {
            Some(last) if last.payload == write.payload => Ok(last.sequence),
            Some(last) if last.sequence == after => Err(Error::unavailable("a stream has a new leader")),
            _ => Err(Error::Conflict),
        }
    }

    fn note_if_full(&self, envelope: &Envelope, error: &Error) {
        if matches!(error, Error::Full(_)) {
            self.last_full.lock().insert(envelope.id.class(), Instant::now());
        }
    }

    /// Finds the first message of a call by its id, in one tenant or in any.
    pub async fn entry(&self, id: CallId, tenant: Option<&Tenant>) -> Result<Option<Entry>> {
        if !Shard::of(id).exists() {
            return Ok(None);
        }
        let subjects = CallSubjects::matching(id, tenant.map(|tenant| &**tenant));
        let read = async |subject: String| {
            let stream = subjects.stream();
            let stored = persist(Some(CALLER_PATIENCE), || self.last_since(&stream, &subject, 0)).await?;
            stored.map(|stored| Entry::read(stored.sequence, &stored.payload)).transpose()
        };
        match read(subjects.entry()).await? {
            Some(entry) if entry.envelope.approved.is_none() => Ok(Some(entry)),
            _ if id.class() == Class::Quick => Ok(None),
            _ => read(subjects.held()).await,
        }
    }

    /// Reads where a call stands, from the leader.
    pub async fn head(&self, envelope: &Envelope) -> Result<Head> {
        let subjects = CallSubjects::of(envelope);
        let (stream, everything) = (subjects.stream(), subjects.everything());
        let stored =
            persist(Some(CALLER_PATIENCE), || self.last_since(&stream, &everything, 0)).await?.ok_or(Error::Gone)?;
        if stored.subject.ends_with(".log") {
            return Record::read(&stored).map(Head::Record);
        }
        Ok(Head::Entry { sequence: stored.sequence })
    }

    /// As [`Bus::head`], but first ends the call if its deadline has passed.
    pub async fn settled_head(&self, envelope: &Envelope) -> Result<Head> {
        if envelope.deadline <= Timestamp::now() {
            let is_undecided = envelope.is_held() && self.awaits_decision(envelope).await?;
            let why = if is_undecided { Interruption::Undecided } else { Interruption::Deadline };
            return self.interrupt(envelope, why).await.map(Head::Record);
        }
        self.head(envelope).await
    }

    /// Ends a call unless it has ended, stops its tool, and gives whichever ending stands.
    pub async fn interrupt(&self, envelope: &Envelope, why: Interruption) -> Result<Record> {
        let end = async {
            loop {
                let head = self.head(envelope).await?;
                if let Some(ending) = head.ending() {
                    return Ok(ending.clone());
                }
                // Told first, since the appends of a tool that streams without pause would always beat ours.
                self.broadcast(&Signal::Stop { id: envelope.id, why }).await;
                let State { status, attempts, .. } = head.state();
                let call = Call::failed(envelope, attempts, why.ending(status, envelope.effect));
                match self.finish(envelope, head.sequence(), Events::default(), call).await {
                    Ok(_) | Err(Error::Conflict) => {}
                    Err(error) => return Err(error),
                }
            }
        };
        tokio::time::timeout(CALLER_PATIENCE, Box::pin(end)).await.unwrap_or(Err(Error::Unconfirmed))
    }

    /// Removes what is stored of a finished call, up to its `ending`. A later call with the same id is safe from this.
    pub async fn forget(&self, envelope: &Envelope, ending: &Record) -> Result<()> {
        let subjects = CallSubjects::of(envelope);
        self.purge(&subjects.stream(), Some(&subjects.everything()), Some(ending.sequence + 1)).await
    }
}

/// Repeats a request that is safe to repeat while NATS is away, for as long as `patience` lasts.
pub(crate) async fn persist<T, F: Future<Output = Result<T>>>(
    patience: Option<Duration>,
    request: impl Fn() -> F,
) -> Result<T> {
    let mut retry = Retry::new(patience);
    loop {
        match request().await {
            Err(error) if error.may_pass() && retry.wait().await => {}
            result => return result,
        }
    }
}

struct Retry {
    give_up: Option<Instant>,
    pause: Duration,
}

impl Retry {
    fn new(patience: Option<Duration>) -> Self {
        Self { give_up: patience.map(|patience| Instant::now() + patience), pause: Duration::from_millis(2) }
    }

    /// Pauses before another try, unless patience has run out.
    async fn wait(&mut self) -> bool {
        if self.give_up.is_some_and(|give_up| Instant::now() >= give_up) {
            return false;
        }
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(Duration::from_millis(250));
        true
    }
}
