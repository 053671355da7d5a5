//! Removes finished calls, and never an unfinished one. Any number of sweepers may run at once.

use std::{collections::HashMap, time::Duration};

use toolfleet_protocol::{Class, Slug};

use super::{Room, Survey, ageing::Ageing, blobs::BlobSweep, eviction::Eviction, idle_lanes::IdleLanes};
use crate::{Bus, Result, Shard};

/// How long NATS's own "no room" counts as a shortage, and the share of the finished calls that then goes.
const FULL_TIME: Duration = Duration::from_secs(2);
const FULL_SHARE: f64 = 0.25;

pub struct Sweeper {
    bus: Bus,
    room: Room,
    evictions: HashMap<Shard, Eviction>,
    ageing: Ageing,
    blobs: BlobSweep,
    idle_lanes: IdleLanes,
}

impl Sweeper {
    pub fn new(bus: Bus, room: Room) -> Self {
        let (evictions, ageing, blobs, idle_lanes) = Default::default();
        Self { bus, room, evictions, ageing, blobs, idle_lanes }
    }

    /// Sweeps after each survey. `is_served` tells whether workers take a tool's calls, and so end its overdue ones.
    pub async fn run(mut self, is_served: impl Fn(&Slug) -> bool) {
        let mut surveys = self.bus.surveys();
        while surveys.changed().await.is_ok() {
            let Ok(survey) = surveys.borrow_and_update().clone() else { continue };
            self.sweep(&survey, &is_served).await;
            // A survey from before the sweep would have it remove as much again.
            surveys.mark_unchanged();
        }
    }

    /// No step waits for another to succeed: the one that fails may need the room that a later one makes.
    async fn sweep(&mut self, survey: &Survey, is_served: &impl Fn(&Slug) -> bool) {
        let (bus, room) = (&self.bus, &self.room);
        let is_full = |class| bus.last_full.lock().get(&class).is_some_and(|at| at.elapsed() < FULL_TIME);
        let at_least = |class| match class {
            Class::Quick if is_full(class) => FULL_SHARE,
            Class::Durable if is_full(class) || is_full(Class::Keyed) => FULL_SHARE,
            _ => 0.0,
        };
        for (&shard, load) in &survey.shards {
            let class = shard.class;
            if class != Class::Keyed {
                let share = room.excess(survey, class).max(at_least(class));
                let urgent = at_least(class) > 0.0 || room.is_nearly_out(survey, class);
                note(self.evictions.entry(shard).or_default().sweep(bus, shard, load, share, urgent).await);
            }
            note(self.ageing.sweep(bus, shard, load, room.kept_for(class)).await);
        }
        for class in [Class::Quick, Class::Durable].into_iter().filter(|class| survey.blob_bytes(*class) > 0) {
            note(self.blobs.sweep(bus, class, room.blob_excess(survey, class).max(at_least(class))).await);
        }
        for load in
            survey.all_lanes().filter(|load| load.unfinished() > 0 && (load.lane.held || !is_served(&load.lane.tool)))
        {
            note(bus.end_overdue(load).await);
        }
        note(self.idle_lanes.sweep(bus, survey).await);
    }
}

fn note(step: Result<()>) {
    if let Err(error) = step {
        tracing::debug!(%error, "a step of a sweep was cut short");
    }
}
