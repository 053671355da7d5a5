//! Pulls calls from the lanes that have some, never more than there are free slots for.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures::{FutureExt, Stream, StreamExt};
use tokio::{
    sync::{Mutex, Notify},
    time::timeout,
};
use toolfleet_bus::{Lane, LanePull, Result};
use toolfleet_protocol::Slug;
use toolfleet_telemetry::LaneReport;

use crate::{
    job,
    pace::{Pace, Pulled, Step},
    slots::Slot,
    worker::Core,
};

/// How long a pull stays open for calls yet to come. It holds slots meanwhile, so it is short.
const LINGER: Duration = Duration::from_millis(25);
/// How long an entry may take to be stored after its ring.
const STORING_TIME: Duration = Duration::from_millis(15);
/// How long a lane's task outlives its last call.
const IDLE_LIFE: Duration = Duration::from_secs(60);
/// How many calls of a lane may wait in this worker, for a limit or a retry. The rest stay in the queue.
const WAITING_PER_LANE: usize = 1024;
/// Past this many in all, a lane is pulled only while none of its calls waits.
const WAITING_IN_ALL: usize = 16 * 1024;
/// A waiting call counts once more for each so many bytes of its arguments.
const BYTES_PER_PLACE: usize = 8 * 1024;

/// One lane, as this worker serves it.
pub struct Intake {
    lane: Lane,
    pub report: LaneReport,
    rung: Notify,
    /// Since the last pull.
    rings: AtomicUsize,
    /// The lanes of one tool queue here for a slot, so that a tool with many tenants gets one turn like any other.
    turnstile: Arc<Mutex<()>>,
    waiting: AtomicUsize,
    waiting_in_all: Arc<AtomicUsize>,
    room_freed: Notify,
}

/// A call's place among those that wait without a slot.
pub struct Place(Arc<Intake>, usize);

pub async fn run(core: Arc<Core>, mut rings: impl Stream<Item = Lane> + Unpin) {
    let mut lanes =
        Lanes { core: core.clone(), intakes: HashMap::new(), turnstiles: HashMap::new(), waiting: Arc::default() };
    let (mut surveys, mut roster) = (core.bus.surveys(), core.roster.watch());
    loop {
        // Rings can be lost, and nobody rings for a lease that ran out.
        let survey = surveys.borrow_and_update().clone();
        for load in survey.iter().flat_map(|survey| survey.lanes()).filter(|load| load.unfinished() > 0) {
            lanes.ring(&load.lane);
        }
        lanes.intakes.retain(|_, intake| intake.strong_count() > 0);
        loop {
            tokio::select! {
                Some(lane) = rings.next() => lanes.ring(&lane),
                Ok(()) = surveys.changed() => break,
                Ok(()) = roster.changed() => break,
                () = core.draining.cancelled() => return,
            }
        }
    }
}

struct Lanes {
    core: Arc<Core>,
    /// Each lives as long as its task does.
    intakes: HashMap<Lane, Weak<Arc<Intake>>>,
    turnstiles: HashMap<Slug, Arc<Mutex<()>>>,
    waiting: Arc<AtomicUsize>,
}

impl Lanes {
    fn ring(&mut self, lane: &Lane) {
        if let Some(intake) = self.intakes.get(lane).and_then(Weak::upgrade) {
            intake.rings.fetch_add(1, Relaxed);
            return intake.rung.notify_one();
        }
        if lane.held || self.core.roster.get(&lane.tool).is_none() {
            return;
        }
        let intake = Arc::new(Arc::new(Intake {
            lane: lane.clone(),
            report: self.core.activities.lane(&lane.tool, &lane.tenant),
            rung: Notify::new(),
            rings: AtomicUsize::new(1),
            turnstile: self.turnstiles.entry(lane.tool.clone()).or_default().clone(),
            waiting: AtomicUsize::new(0),
            waiting_in_all: self.waiting.clone(),
            room_freed: Notify::new(),
        }));
        self.intakes.insert(lane.clone(), Arc::downgrade(&intake));
        let core = self.core.clone();
        self.core.tasks.spawn(async move {
            // The next survey starts the lane again.
            if let Err(error) = intake.serve(&core).await {
                tracing::debug!(%error, tool = %intake.lane.tool, "stopped pulling");
            }
        });
    }
}

impl Intake {
    async fn serve(self: &Arc<Self>, core: &Arc<Core>) -> Result<()> {
        let mut pull = core.bus.pull_from(&self.lane).await?;
        let (mut pace, mut lease_set_on) = (Pace::default(), None);
        loop {
            let turn = async {
                let wanted = match pace.next() {
                    Step::Pull(wanted) => wanted,
                    Step::LookAgain => {
                        let _ = timeout(STORING_TIME, self.rung.notified()).await;
                        1
                    }
                    Step::Rest => timeout(IDLE_LIFE, self.rung.notified()).await.map(|()| 1).ok()?,
                };
                self.room_to_wait().await;
                let _turn = self.turnstile.lock().await;
                Some(core.slots.take_several(wanted).await)
            };
            let Some(slots) = core.draining.run_until_cancelled(turn).await.flatten() else { return Ok(()) };
            if core.roster.get(&self.lane.tool).is_none() {
                return Ok(());
            }
            // A lane that NATS lost in a restart comes back with the default lease.
            if lease_set_on != core.bus.connected_since() {
                lease_set_on = core.bus.connected_since();
                core.bus.set_lease(&self.lane, core.settings.lease).await?;
            }
            pace.note(self.pull(core, &mut pull, slots).await?, Instant::now());
        }
    }

    /// Starts a job for each call that comes. Never cut short, since calls on their way would be stranded.
    async fn pull(self: &Arc<Self>, core: &Arc<Core>, pull: &mut LanePull, mut slots: Slot) -> Result<Pulled> {
        // This pull answers every ring so far.
        self.rung.notified().now_or_never();
        let rings = self.rings.swap(0, Relaxed);
        let mut pulled =
            Pulled { rings, asked: slots.num_permits(), lingered: !core.slots.are_sought(), got: 0, behind: 0 };
        // In a backlog of a million, NATS can need longer than a pull lingers to find the first call. A pull that does
        // not linger waits for that search.
        for linger in [LINGER, Duration::ZERO].into_iter().skip((!pulled.lingered).into()) {
            pull.ask(pulled.asked, linger).await?;
            while let Some(delivery) = pull.next().await? {
                // NATS does not count the entries that it has to deliver again, and nobody rings for them.
                (pulled.got, pulled.behind) = (pulled.got + 1, delivery.behind + usize::from(delivery.repeated));
                let slot = slots.split(1).expect("no more come than were asked for");
                if let Some(hold) = core.held.insert(delivery) {
                    // Boxed, or spawning would copy its kilobytes several times.
                    core.tasks.spawn(Box::pin(job::run(core.clone(), self.clone(), hold, slot)));
                }
            }
            if pulled.got > 0 {
                break;
            }
        }
        Ok(pulled)
    }

    async fn room_to_wait(&self) {
        loop {
            let room = if self.waiting_in_all.load(Relaxed) < WAITING_IN_ALL { WAITING_PER_LANE } else { 1 };
            if self.waiting.load(Relaxed) < room {
                return;
            }
            // Room that other lanes free is not announced.
            let _ = timeout(Duration::from_millis(250), self.room_freed.notified()).await;
        }
    }

    pub fn place(self: &Arc<Self>, argument_bytes: usize) -> Place {
        let size = 1 + argument_bytes / BYTES_PER_PLACE;
        self.waiting.fetch_add(size, Relaxed);
        self.waiting_in_all.fetch_add(size, Relaxed);
        Place(self.clone(), size)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Self(intake, size) = self;
        intake.waiting.fetch_sub(*size, Relaxed);
        intake.waiting_in_all.fetch_sub(*size, Relaxed);
        intake.room_freed.notify_one();
    }
}
