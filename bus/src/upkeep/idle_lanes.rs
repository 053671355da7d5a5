//! Closes lanes that have nothing stored and get no calls, since each costs NATS a consumer.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::Survey;
use crate::{Bus, Lane, Result};

/// How long a lane must be idle. Gateways take a lane to exist for far less than this after a call.
const IDLE_TIME: Duration = Duration::from_secs(300);
/// By then a call that was admitted as its lane closed has been stored.
const SETTLING_TIME: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct IdleLanes {
    looked_at: Option<Instant>,
    /// How far each idle lane had got at the last look.
    progress: HashMap<Lane, u64>,
    just_closed: Vec<Lane>,
}

impl IdleLanes {
    pub async fn sweep(&mut self, bus: &Bus, survey: &Survey) -> Result<()> {
        let is_empty =
            async |lane: &Lane| bus.last(&lane.shard().stream(), &lane.entries()).await.map(|it| it.is_none());
        let since_look = self.looked_at.map_or(Duration::MAX, |at| at.elapsed());
        while let Some(lane) = self.just_closed.last().filter(|_| since_look > SETTLING_TIME) {
            if !is_empty(lane).await? {
                bus.open_lane(lane).await?;
            }
            self.just_closed.pop();
        }
        if since_look < IDLE_TIME {
            return Ok(());
        }
        let before = std::mem::take(&mut self.progress);
        for load in survey.all_lanes().filter(|load| load.unfinished() == 0) {
            self.looked_at = Some(Instant::now());
            if before.get(&load.lane) == Some(&load.deliveries) && is_empty(&load.lane).await? {
                self.just_closed.push(load.lane.clone());
                bus.close_lane(&load.lane).await?;
            } else {
                self.progress.insert(load.lane.clone(), load.deliveries);
            }
        }
        Ok(())
    }
}
