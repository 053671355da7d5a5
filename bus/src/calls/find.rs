//! Finding a call by its id, and ending it.

use std::sync::Arc;

use toolfleet_partition::{self as partition, Accept, Answer, Interest, Location, Request, Summary, Trail};
use toolfleet_protocol::{
    CallId, Envelope, Status, Timestamp,
    lifecycle::{Interruption, State},
};

use super::{CALLER_PATIENCE, TenantKey, codec, persist};
use crate::{Body, Error, Journal, PartitionId, Result};

/// Place 0 of a call's log, which is its `accepted` event.
#[derive(Debug, Clone)]
pub struct Entry {
    pub envelope: Envelope,
    pub arguments: Body,
    pub(crate) sent_at: Timestamp,
}

/// One append to a log.
#[derive(Debug, Clone)]
pub struct Record {
    /// Counts from 1, with no gaps.
    pub place: u32,
    pub at: Timestamp,
    pub state: State,
    /// Event lines.
    pub events: Body,
}

/// Where a call stands.
#[derive(Debug, Clone)]
pub struct Head {
    pub state: State,
    /// That of its last record, or 0.
    pub place: u32,
    pub ending: Option<Record>,
}

#[derive(Debug, Clone)]
pub struct StoredCall {
    pub entry: Entry,
    pub head: Head,
}

/// A call's log as its owner and its last page describe it, still encrypted.
pub(crate) struct Log {
    pub id: CallId,
    pub state: State,
    pub trail: Trail,
    pub ending: Option<partition::Record>,
}

impl Record {
    pub fn is_ending(&self) -> bool {
        self.state.status == Status::Finished
    }
}

impl Log {
    pub fn of_unfinished(call: Summary) -> Self {
        Self { id: call.header.id, state: call.state, trail: call.trail, ending: None }
    }

    /// `page` is where the ending is stored.
    pub fn of_ending(mut ending: partition::Record, page: u64) -> Option<Self> {
        let mut trail = ending.trail.take()?;
        trail.pages.push(page);
        Some(Self { id: ending.id, state: ending.state, trail, ending: Some(ending) })
    }

    pub fn head(self, key: &TenantKey, call: &Envelope) -> Result<Head> {
        let ending = self.ending.map(|ending| codec::decode_record(key, call, ending)).transpose()?;
        Ok(Head { state: self.state, place: self.trail.last_place(), ending })
    }
}

impl Journal {
    pub async fn find(&self, id: CallId) -> Result<Option<StoredCall>> {
        let find = async || match self.log(id, Interest::None).await? {
            Some(log) => self.read_call(log).await,
            None => Ok(None),
        };
        persist(Some(CALLER_PATIENCE), find).await
    }

    /// Gives [`Error::Gone`] for a call that is no longer kept.
    pub async fn head(&self, call: &Envelope) -> Result<Head> {
        let log = persist(Some(CALLER_PATIENCE), || self.log(call.id, Interest::None)).await?.ok_or(Error::Gone)?;
        log.head(&*self.key_of(call).await?, call)
    }

    /// Ends a call unless it has ended, stops its tool, and gives whichever ending stands.
    pub async fn interrupt(&self, call: &Envelope, why: Interruption) -> Result<Record> {
        match self.ask_to_end(call.id, why, None).await? {
            Some(ending) => codec::decode_record(&*self.key_of(call).await?, call, ending),
            None => {
                let log = persist(Some(CALLER_PATIENCE), || self.confirmed_log(call.id)).await?.ok_or(Error::Gone)?;
                log.head(&*self.key_of(call).await?, call)?.ending.ok_or(Error::Gone)
            }
        }
    }

    /// Ends a call if it is unfinished, and has `status` if one is given. Tells whether it did.
    pub async fn interrupt_if(&self, id: CallId, why: Interruption, status: Option<Status>) -> Result<bool> {
        Ok(self.ask_to_end(id, why, status).await?.is_some())
    }

    async fn ask_to_end(
        &self,
        id: CallId,
        why: Interruption,
        status: Option<Status>,
    ) -> Result<Option<partition::Record>> {
        match self.ask(id, Request::Interrupt { id, why, status }, Some(CALLER_PATIENCE)).await?.answer {
            Answer::Ended(ending) => Ok(Some(ending)),
            _ => Ok(None),
        }
    }

    pub(crate) async fn key_of(&self, call: &Envelope) -> Result<Arc<TenantKey>> {
        self.keys.by_name(&call.tenant).await?.ok_or(Error::Gone)
    }

    /// One try. A page that has been freed since the owner answered is an error that passes.
    pub(crate) async fn log(&self, id: CallId, interest: Interest) -> Result<Option<Log>> {
        self.ask_for_log(id, Request::Find { id, interest }).await
    }

    /// As [`Journal::log`], but never from an owner that has been replaced, whose log may be too short.
    pub(crate) async fn confirmed_log(&self, id: CallId) -> Result<Option<Log>> {
        self.ask_for_log(id, Request::Confirm(id)).await
    }

    async fn ask_for_log(&self, id: CallId, request: Request) -> Result<Option<Log>> {
        let is_confirmed = matches!(request, Request::Confirm(_));
        let pages = match self.ask(id, request, Some(CALLER_PATIENCE)).await?.answer {
            Answer::Found(Location::Unfinished(call)) => return Ok(Some(Log::of_unfinished(*call))),
            Answer::Found(Location::Finished(pages)) => pages,
            answer => return Err(Error::unexpected(&answer)),
        };
        let partition = PartitionId::of(id, self.bus.partitions().await?);
        for &page in &pages {
            if let Some(ending) = self.pages.ending(partition, page, |ended| ended == id).await? {
                return Ok(Log::of_ending(ending, page));
            }
        }
        // Those were other calls with the same hash. An owner names pages without checking that it still is one.
        if pages.is_empty() || is_confirmed { Ok(None) } else { Box::pin(self.confirmed_log(id)).await }
    }

    /// Gives `None` if the call's tenant has been deleted.
    pub(crate) async fn read_call(&self, log: Log) -> Result<Option<StoredCall>> {
        let Some((entry, key)) = self.decrypt(self.pages.accept(log.id, log.trail.start).await?).await? else {
            return Ok(None);
        };
        Ok(Some(StoredCall { head: log.head(&key, &entry.envelope)?, entry }))
    }

    pub(crate) async fn decrypt(&self, accept: Accept) -> Result<Option<(Entry, Arc<TenantKey>)>> {
        let Some(key) = self.keys.by_id(accept.header.tenant).await? else { return Ok(None) };
        Ok(Some((codec::decode_accept(&key, accept, self.bus.partitions().await?)?, key)))
    }

    /// Whether the record at `place` is the one that was sent with `nonce`, although its answer was lost.
    pub(crate) async fn is_own_record(&self, id: CallId, place: u32, nonce: u64) -> Result<bool> {
        let read = async || match self.confirmed_log(id).await? {
            Some(log) if log.trail.last_place() >= place => {
                Ok(self.pages.records(id, &log.trail, place).await?[0].nonce == nonce)
            }
            _ => Ok(false),
        };
        persist(Some(CALLER_PATIENCE), read).await
    }
}
