//! Messages between processes that are not stored. Losing one costs time, never correctness.

use std::{collections::HashSet, mem, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, task::JoinHandle};
use toolfleet_protocol::{CallId, lifecycle::Interruption};

use super::Lane;
use crate::{Bus, Error, Result};

const SIGNALS: &str = "tf.signal";
const DOORBELL: &str = "tf.ring";
/// The shortest time between two rings for a lane that keeps getting calls.
const RING_INTERVAL: Duration = Duration::from_millis(15);
/// How long silence takes to mean "no".
const ANSWER_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// Whoever holds this call should end it.
    Stop { id: CallId, why: Interruption },
    /// Workers should forget the results that they keep in memory.
    CachePurged,
    /// The gateway that holds this open request should drop it.
    Withdrawn { request: String },
}

/// A yes-or-no question about a call.
#[derive(Debug, Clone, Copy)]
pub enum Topic<'a> {
    /// Does this worker still hold it?
    HeldBy(&'a str),
    /// Does any gateway have a reader for it?
    BeingRead,
}

impl Topic<'_> {
    fn subject(self) -> String {
        match self {
            Self::HeldBy(worker) => format!("tf.ask.held.{worker}"),
            Self::BeingRead => "tf.ask.read".into(),
        }
    }
}

impl Bus {
    pub async fn broadcast(&self, signal: &Signal) {
        self.tell(SIGNALS, serde_json::to_vec(signal).expect("a signal is JSON").into()).await;
    }

    pub async fn signals(&self) -> Result<impl Stream<Item = Signal> + Unpin + use<>> {
        let messages = self.client.subscribe(SIGNALS).await.map_err(Error::unavailable)?;
        Ok(messages.filter_map(|message| std::future::ready(serde_json::from_slice(&message.payload).ok())))
    }

    /// The lanes that gateways have just added calls to.
    pub async fn rings(&self) -> Result<impl Stream<Item = Lane> + Unpin + use<>> {
        let messages = self.client.subscribe(DOORBELL).await.map_err(Error::unavailable)?;
        let lane = |payload: &[u8]| Lane::from_entries(std::str::from_utf8(payload).ok()?);
        Ok(messages.filter_map(move |message| std::future::ready(lane(&message.payload))))
    }

    pub async fn ask(&self, topic: Topic<'_>, id: CallId) -> bool {
        let answer = self.request(topic.subject().into(), None, id.to_string().into());
        matches!(tokio::time::timeout(ANSWER_TIME, answer).await, Ok(Ok(_)))
    }

    /// Says "yes" to each question on `topic` for which `holds` does, until the future is dropped.
    pub async fn answer(&self, topic: Topic<'_>, holds: impl Fn(CallId) -> bool) -> Result<()> {
        let mut questions = self.client.subscribe(topic.subject()).await.map_err(Error::unavailable)?;
        while let Some(question) = questions.next().await {
            let id = std::str::from_utf8(&question.payload).ok().and_then(|id| id.parse().ok());
            if let Some(reply) = question.reply.filter(|_| id.is_some_and(&holds)) {
                self.tell(reply, Bytes::new()).await;
            }
        }
        Ok(())
    }
}

/// Wakes workers for lanes with new calls, so that they need no open pull on idle ones.
pub struct Doorbell {
    rings: Arc<Rings>,
    ringer: JoinHandle<()>,
    bus: Bus,
}

#[derive(Default)]
struct Rings {
    /// Lanes that got a call since the last round, and those rung in it.
    lanes: Mutex<(HashSet<Lane>, HashSet<Lane>)>,
    due: Notify,
}

impl Doorbell {
    pub fn new(bus: Bus) -> Self {
        let rings = Arc::<Rings>::default();
        Self { ringer: tokio::spawn(ring_in_rounds(bus.clone(), rings.clone())), rings, bus }
    }

    /// Rings at once for a quiet lane, and always once more shortly after, when the entry is surely stored.
    pub async fn ring(&self, lane: Lane) {
        let quiet = {
            let (due, just_rung) = &mut *self.rings.lanes.lock();
            !due.contains(&lane) && due.insert(lane.clone()) && !just_rung.contains(&lane)
        };
        self.rings.due.notify_one();
        if quiet {
            self.bus.tell(DOORBELL, lane.entries().into()).await;
        }
    }
}

async fn ring_in_rounds(bus: Bus, rings: Arc<Rings>) {
    loop {
        tokio::time::sleep(RING_INTERVAL).await;
        let round = {
            let (due, just_rung) = &mut *rings.lanes.lock();
            *just_rung = mem::take(due);
            just_rung.clone()
        };
        if round.is_empty() {
            rings.due.notified().await;
        }
        for lane in round {
            bus.tell(DOORBELL, lane.entries().into()).await;
        }
    }
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        self.ringer.abort();
    }
}
