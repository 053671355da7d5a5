//! Refusing calls early enough that the accepted ones always have room to end.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use toolfleet_bus::{Bus, Holding, Lane, Newcomer, Room, Survey};
use toolfleet_protocol::{CallError, Code, Tenant};

/// A survey younger than this is good enough to refuse on.
const FRESH: Duration = Duration::from_millis(50);
/// How long a lane is taken to exist. The sweeper only closes lanes that have been empty for far longer.
const LANE_KNOWN_FOR: Duration = Duration::from_secs(60);
const BETWEEN_ESTIMATES: Duration = Duration::from_secs(10);
/// How long the one request that makes an estimate waits for it. The others go by the last.
const ESTIMATE_TIME: Duration = Duration::from_secs(3);

pub struct Admission {
    bus: Bus,
    room: Room,
    books: Mutex<Books>,
    estimate: Mutex<Estimate>,
}

#[derive(Default)]
struct Books {
    survey_began_at: Option<Instant>,
    /// What this gateway admitted since it saw that survey.
    calls: HashMap<Tenant, u64>,
    bytes: u64,
    opened: HashMap<Lane, Instant>,
}

/// What each tenant holds, which is looked into only when room is out.
#[derive(Default)]
struct Estimate {
    tried_at: Option<Instant>,
    holdings: Option<HashMap<Tenant, Holding>>,
}

impl Estimate {
    fn is_due(&self) -> bool {
        self.tried_at.is_none_or(|at| at.elapsed() > BETWEEN_ESTIMATES)
    }

    fn of(&self, tenant: &Tenant) -> Option<Holding> {
        self.holdings.as_ref().filter(|_| !self.is_due()).map(|all| all.get(tenant).copied().unwrap_or_default())
    }
}

impl Admission {
    pub fn new(bus: Bus, room: Room) -> Self {
        Self { bus, room, books: Mutex::default(), estimate: Mutex::default() }
    }

    /// Makes sure that there is room for a call, and a lane to put it in.
    pub async fn admit(&self, lane: &Lane, bytes: u64) -> Result<(), CallError> {
        // Without a survey NATS is away, and the write itself waits for it or fails.
        if let Ok(survey) = self.bus.survey()
            && self.count(&survey, lane, bytes).is_err()
        {
            Box::pin(self.look_closer(survey, lane, bytes)).await?;
        }
        if !self.is_open(lane) {
            let asked_at = Instant::now();
            Box::pin(self.bus.open_lane(lane)).await?;
            self.books.lock().opened.insert(lane.clone(), asked_at);
        }
        Ok(())
    }

    /// For a tenant whose lanes are being closed.
    pub fn forget(&self, tenant: &Tenant) {
        self.books.lock().opened.retain(|lane, _| lane.tenant != *tenant);
    }

    /// Before a call is refused, checks that room is still out, and that its tenant is among those who took it.
    async fn look_closer(&self, mut survey: Arc<Survey>, lane: &Lane, bytes: u64) -> Result<(), CallError> {
        if survey.began_at.elapsed() >= FRESH {
            survey = self.bus.fresh_survey().await?;
            if self.count(&survey, lane, bytes).is_ok() {
                return Ok(());
            }
        }
        let is_own_limit = survey.unfinished_of(&lane.tenant) >= self.room.queued_per_tenant;
        if !is_own_limit && self.takes_on_estimate() {
            let holdings = tokio::time::timeout(ESTIMATE_TIME, self.bus.holdings(&survey)).await;
            self.estimate.lock().holdings = holdings.ok().and_then(Result::ok);
        }
        self.count(&survey, lane, bytes)
    }

    fn takes_on_estimate(&self) -> bool {
        let mut estimate = self.estimate.lock();
        estimate.is_due().then(|| estimate.tried_at = Some(Instant::now())).is_some()
    }

    fn count(&self, survey: &Survey, lane: &Lane, bytes: u64) -> Result<(), CallError> {
        let books = &mut *self.books.lock();
        if books.survey_began_at < Some(survey.began_at) {
            (books.survey_began_at, books.bytes) = (Some(survey.began_at), 0);
            books.calls.clear();
            books.opened.retain(|_, opened_at| opened_at.elapsed() < LANE_KNOWN_FOR);
        }
        let holding = self.estimate.lock().of(&lane.tenant);
        let calls = books.calls.entry(lane.tenant.clone()).or_default();
        let call =
            Newcomer { class: lane.class, tenant: &lane.tenant, calls: *calls, bytes: books.bytes + bytes, holding };
        if let Some(shortage) = self.room.shortage(survey, &call) {
            return Err(CallError::new(Code::Overloaded, format!("{shortage}; try again shortly")));
        }
        *calls += 1;
        books.bytes += bytes;
        Ok(())
    }

    /// Lanes in memory do not survive a restart of NATS.
    fn is_open(&self, lane: &Lane) -> bool {
        let opened_at = self.books.lock().opened.get(lane).copied();
        opened_at.zip(self.bus.connected_since()).is_some_and(|(opened_at, connected_at)| opened_at > connected_at)
    }
}
