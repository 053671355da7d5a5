//! Wakes workers for lanes with new calls, so that they need no open pull on idle ones. A lost ring costs only time.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
    time::Duration,
};

use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::Lane;
use crate::{Bus, Error, Result};

const DOORBELL: &str = "tf.ring";
/// The time between two rings for a busy lane.
const ROUND: Duration = Duration::from_millis(15);
/// How many calls of a round get a ring of their own. A worker that hears two in a row keeps a pull open.
const OWN_RINGS: u32 = 2;

pub struct Doorbell {
    rings: Arc<Rings>,
    bus: Bus,
    _ringer: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Rings {
    round: Mutex<Round>,
    due: Notify,
}

#[derive(Default)]
struct Round {
    calls: HashMap<Lane, u32>,
    /// The lanes that were rung at the end of the last round.
    busy: HashSet<Lane>,
}

impl Bus {
    /// The lanes that gateways have just added calls to.
    pub async fn rings(&self) -> Result<impl Stream<Item = Lane> + Unpin + use<>> {
        let messages = self.client.subscribe(DOORBELL).await.map_err(Error::unavailable)?;
        let lane = |payload: &[u8]| Lane::from_entries(std::str::from_utf8(payload).ok()?);
        Ok(messages.filter_map(move |message| std::future::ready(lane(&message.payload))))
    }
}

impl Doorbell {
    pub fn new(bus: Bus) -> Self {
        let rings = Arc::<Rings>::default();
        Self { _ringer: AbortOnDropHandle::new(tokio::spawn(ring_in_rounds(bus.clone(), rings.clone()))), rings, bus }
    }

    /// Rings at once for a quiet lane, and for a busy one at the end of the round.
    pub async fn ring(&self, lane: Lane) {
        let at_once = self.rings.round.lock().count(&lane);
        self.rings.due.notify_one();
        if at_once {
            self.bus.tell(DOORBELL, lane.entries().into()).await;
        }
    }
}

impl Round {
    /// Tells whether the call gets a ring of its own.
    fn count(&mut self, lane: &Lane) -> bool {
        let calls = self.calls.entry(lane.clone()).or_default();
        *calls += 1;
        *calls <= OWN_RINGS && !self.busy.contains(lane)
    }

    /// Gives the lanes with a call that got no ring of its own.
    fn end(&mut self) -> HashSet<Lane> {
        let calls = mem::take(&mut self.calls).into_iter();
        let unrung = calls.filter(|(lane, calls)| *calls > OWN_RINGS || self.busy.contains(lane));
        self.busy = unrung.map(|(lane, _)| lane).collect();
        self.busy.clone()
    }
}

async fn ring_in_rounds(bus: Bus, rings: Arc<Rings>) {
    loop {
        tokio::time::sleep(ROUND).await;
        let busy = rings.round.lock().end();
        if busy.is_empty() {
            rings.due.notified().await;
        }
        for lane in busy {
            bus.tell(DOORBELL, lane.entries().into()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use toolfleet_protocol::{Class, Tenant};

    use super::*;

    #[test]
    fn a_round_rings_for_just_the_calls_that_had_no_ring() {
        let lane = Lane { tool: "a".parse().unwrap(), tenant: Tenant::default(), class: Class::Quick, held: false };
        let (mut round, mut chance) = (Round::default(), fastrand::Rng::with_seed(1));
        for _ in 0..200 {
            let calls = chance.usize(..5);
            let rung = (0..calls).filter(|_| round.count(&lane)).count();
            assert!(rung <= OWN_RINGS as usize);
            assert_eq!(round.end().contains(&lane), rung < calls);
        }
    }
}
