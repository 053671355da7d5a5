//! Takes a survey again and again. That repairs missing streams, and tells readiness and how much is stored.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use tokio::sync::{Notify, watch};

use super::Survey;
use crate::{Bus, Error, Result};

const IDLE_INTERVAL: Duration = Duration::from_millis(700);
const BUSY_INTERVAL: Duration = Duration::from_millis(250);
/// An election takes up to 9 s. A server that cannot answer for longer may be cut off from the others.
const SERVER_PATIENCE: Duration = Duration::from_secs(12);

pub struct Surveyor {
    latest: watch::Sender<Result<Arc<Survey>>>,
    wanted: Notify,
    server_changes: watch::Sender<()>,
    /// The id of the fleet that this process joined.
    pub fleet_id: OnceLock<Option<u64>>,
}

impl Default for Surveyor {
    fn default() -> Self {
        let latest = watch::Sender::new(Err(Error::unavailable("not connected yet")));
        Self { latest, wanted: Notify::new(), server_changes: watch::Sender::new(()), fleet_id: OnceLock::new() }
    }
}

impl Surveyor {
    pub fn server_changes(&self) -> watch::Receiver<()> {
        self.server_changes.subscribe()
    }

    pub fn note_server_change(&self) {
        self.server_changes.send_replace(());
    }

    /// Says why a survey that takes long has no result yet.
    pub fn report(&self, why: Error) {
        let _ = self.latest.send_replace(Err(why));
    }

    pub async fn run(bus: Bus) {
        let (mut link, mut previous) = (bus.link(), None::<Arc<Survey>>);
        let mut well_at = Instant::now();
        loop {
            let survey = bus.take_survey().await.map(Arc::new);
            let rest = match &survey {
                Ok(survey) if previous.as_ref().is_some_and(|previous| previous.has_same_streams(survey)) => {
                    IDLE_INTERVAL
                }
                _ => BUSY_INTERVAL,
            };
            previous = survey.as_ref().ok().cloned();
            // Another server would have no more streams than this one.
            if matches!(survey, Ok(_) | Err(Error::Lost(_))) {
                well_at = Instant::now();
            } else if bus.connected_since().is_some_and(|at| at.max(well_at).elapsed() > SERVER_PATIENCE) {
                bus.change_server().await;
            }
            let before = bus.surveyor.latest.send_replace(survey.clone());
            if let Err(error) = survey
                && before.err().is_none_or(|before| before != error)
                && bus.connected_since().is_some()
            {
                tracing::warn!(%error, "NATS is not ready");
            }
            tokio::select! {
                () = tokio::time::sleep(rest) => {}
                () = bus.surveyor.wanted.notified() => {}
                _ = link.changed() => previous = None,
            }
        }
    }
}

impl Bus {
    /// The latest survey, or why there is none.
    pub fn survey(&self) -> Result<Arc<Survey>> {
        self.require_connection()?;
        self.surveyor.latest.borrow().clone()
    }

    /// Fails if streams were lost, since a key may have gone with them.
    pub(crate) fn require_streams(&self) -> Result<()> {
        match &*self.surveyor.latest.borrow() {
            Err(lost @ Error::Lost(_)) => Err(lost.clone()),
            _ => Ok(()),
        }
    }

    pub fn surveys(&self) -> watch::Receiver<Result<Arc<Survey>>> {
        self.surveyor.latest.subscribe()
    }

    /// A survey that began after this call.
    pub async fn fresh_survey(&self) -> Result<Arc<Survey>> {
        let (asked_at, mut surveys) = (Instant::now(), self.surveys());
        loop {
            self.surveyor.wanted.notify_one();
            surveys.changed().await.map_err(Error::unavailable)?;
            let survey = surveys.borrow_and_update().clone()?;
            if survey.began_at >= asked_at {
                return Ok(survey);
            }
        }
    }

    /// Waits until NATS is connected and has all the streams. Fails only if it never will.
    pub async fn ready(&self) -> Result<()> {
        let mut surveys = self.surveys();
        let settled = surveys.wait_for(|survey| matches!(survey, Ok(_) | Err(Error::Unsuitable(_)))).await;
        settled.map_err(Error::unavailable)?.clone().map(drop)
    }
}
