//! A job's end of the call's log.

use std::{mem, sync::atomic::Ordering::Relaxed};

use toolfleet_bus::{Error, Head};
use toolfleet_protocol::{Call, Events, Status, lifecycle::State};

use super::Exit;
use crate::{
    held::{Hold, Stop},
    worker::Core,
};

pub struct Journal<'a> {
    core: &'a Core,
    hold: &'a Hold,
    /// The last sequence of the log, as far as we know. An append fails if we are wrong.
    position: u64,
    /// The state that the next append records.
    pub state: State,
    /// Events that go with the next append.
    pub unsent: Events,
}

impl<'a> Journal<'a> {
    pub fn new(core: &'a Core, hold: &'a Hold) -> Self {
        Self { core, hold, position: hold.delivery.entry.sequence, state: State::default(), unsent: Events::default() }
    }

    pub fn resume_from(&mut self, head: &Head) {
        (self.position, self.state) = (head.sequence(), head.state());
    }

    pub fn is_empty(&self) -> bool {
        self.position == self.hold.delivery.entry.sequence
    }

    pub async fn append(&mut self) -> Result<(), Exit> {
        self.state.worker = Some(self.core.id.clone());
        let (envelope, events) = (&self.hold.delivery.entry.envelope, mem::take(&mut self.unsent));
        self.position = self.core.bus.append(envelope, self.position, &self.state, events).await.map_err(fenced)?;
        self.hold.position.store(self.position, Relaxed);
        self.hold.claimed.store(self.state.status == Status::Running, Relaxed);
        Ok(())
    }

    pub async fn finish(&mut self, call: Call) -> Result<(), Exit> {
        let (envelope, events) = (&self.hold.delivery.entry.envelope, mem::take(&mut self.unsent));
        self.core.bus.finish(envelope, self.position, events, call).await.map(drop).map_err(fenced)
    }

    /// Makes the log say that nobody is running the call, so that its next holder counts no lost attempt.
    pub async fn release(&mut self) -> Result<(), Exit> {
        if !self.is_empty() && self.state.status == Status::Queued && !self.hold.claimed.load(Relaxed) {
            return Ok(());
        }
        self.state.status = Status::Queued;
        self.append().await
    }
}

fn fenced(error: Error) -> Exit {
    if error != Error::Conflict {
        tracing::error!(%error, "cannot append to a call's log");
    }
    Exit::Stopped(Stop::Fenced)
}
