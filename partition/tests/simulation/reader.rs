//! Finding a call and reading its log, as in `bus/src/calls/find.rs` and `bus/src/journal/pages.rs`.

use toolfleet_partition::{Accept, Answer, Carry, Entry, Interest, Location, Page, Record, Request, Trail, decode};
use toolfleet_protocol::CallId;

use crate::{
    network::{CALLER_PATIENCE, Client, Error, Result},
    random::pick,
};

pub struct Log {
    pub trail: Trail,
    pub ending: Option<Record>,
}

impl Client {
    /// Checks that "there is no such call" is never said of one that was kept all the while.
    pub async fn find(&self, id: CallId, must_confirm: bool) -> Result<Option<Log>> {
        let interest = pick(&[Interest::None, Interest::Ending, Interest::All]);
        let request = if must_confirm { Request::Confirm(id) } else { Request::Find { id, interest } };
        let before = self.world.model.borrow().kept(id);
        let Answer::Found(location) = self.ask(request, CALLER_PATIENCE).await?.answer else {
            panic!("a wrong answer")
        };
        let may_be_anothers = !must_confirm && matches!(&location, Location::Finished(pages) if !pages.is_empty());
        let log = self.read_location(id, location).await?;
        if log.is_none() && may_be_anothers {
            return Box::pin(self.find(id, true)).await;
        }
        if let Some((call, places)) = before.filter(|(call, _)| self.world.model.borrow().is_latest(*call)) {
            assert!(log.is_some(), "a kept call was not found: {id}");
            let ending = log.as_ref().and_then(|log| log.ending.as_ref());
            let is_its_own = ending.is_none_or(|ending| self.world.model.borrow().calls[call].has(ending));
            // A quick call may be accepted again once it has been dropped.
            assert!(is_its_own || self.world.is_quick(), "a key gave the ending of an earlier call: {id}");
            let is_short = log.as_ref().is_some_and(|log| log.trail.last_place() < places);
            assert!(!(must_confirm && is_short), "a confirmed log is too short: {id}");
        }
        Ok(log)
    }

    async fn read_location(&self, id: CallId, location: Location) -> Result<Option<Log>> {
        let pages = match location {
            Location::Unfinished(call) => return Ok(Some(Log { trail: call.trail, ending: None })),
            Location::Finished(pages) => pages,
        };
        for number in pages {
            let page = self.read_page(number).await?;
            if let Some(mut ending) = records(&page, id).rfind(|it| it.is_ending()).cloned() {
                let mut trail = ending.trail.take().expect("an ending has no trail");
                trail.pages.push(number);
                return Ok(Some(Log { trail, ending: Some(ending) }));
            }
        }
        Ok(None)
    }

    /// Also gives the carry that holds the accept, if one does.
    pub async fn read_start(&self, id: CallId, start: u64) -> Result<(Accept, Option<Carry>)> {
        let page = self.read_page(start).await?;
        let found = page.entries.iter().rev().find_map(|entry| match entry {
            Entry::Accept(accept) if accept.header.id == id => Some((accept.clone(), None)),
            Entry::Carry(carry) if carry.accept.header.id == id => {
                Some((carry.accept.clone(), Some((**carry).clone())))
            }
            _ => None,
        });
        Ok(found.unwrap_or_else(|| panic!("a trail starts at a page without its call: {id}")))
    }

    /// The record at place `from`, which the trail must reach, and some that follow it.
    pub async fn read_records(&self, id: CallId, trail: &Trail, from: u32) -> Result<Vec<Record>> {
        let mut found = if from <= trail.carried {
            let carry = self.read_start(id, trail.start).await?.1.expect("a carried log has no carry");
            match carry.archives.iter().find(|(last, _)| *last >= from) {
                Some((_, name)) => decode(&self.read_file(name).await?.ok_or(Error::Unavailable)?).unwrap(),
                None => carry.records,
            }
        } else {
            let page = self.read_page(trail.page_of(from).expect("the trail reaches it")).await?;
            records(&page, id).cloned().collect()
        };
        found.retain(|record| (from..=trail.last_place()).contains(&record.place));
        let places = found.iter().map(|record| record.place);
        assert!(!found.is_empty() && places.eq(from..from + found.len() as u32), "a log has a gap or a repeat: {id}");
        Ok(found)
    }

    /// Reads a log from a random place to its end, and compares it with the model's.
    pub async fn check_log(&self, id: CallId) -> Result<()> {
        let Some(Log { trail, .. }) = self.find(id, fastrand::bool()).await? else { return Ok(()) };
        let (accept, _) = self.read_start(id, trail.start).await?;
        let (mut read, from) = (Vec::new(), fastrand::u32(1..=trail.last_place() + 1));
        while from + (read.len() as u32) <= trail.last_place() {
            read.extend(self.read_records(id, &trail, from + read.len() as u32).await?);
        }
        self.world.model.borrow().check_read(&accept, &read);
        Ok(())
    }

    pub async fn is_own_record(&self, id: CallId, place: u32, nonce: u64) -> Result<bool> {
        match self.find(id, true).await?.filter(|log| log.trail.last_place() >= place) {
            Some(log) => Ok(self.read_records(id, &log.trail, place).await?[0].nonce == nonce),
            None => Ok(false),
        }
    }
}

fn records(page: &Page, id: CallId) -> impl DoubleEndedIterator<Item = &Record> {
    page.entries.iter().filter_map(move |entry| match entry {
        Entry::Record(record) if record.id == id => Some(record),
        _ => None,
    })
}
