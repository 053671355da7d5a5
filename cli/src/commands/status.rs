//! `toolfleet status`

use anyhow::Result;
use bytesize::ByteSize;
use serde::Deserialize;
use toolfleet_protocol::{Problem, Slug, Timestamp};

use crate::{client::ClientFlags, print};

#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(Deserialize)]
pub struct Status {
    version: String,
    workers: Vec<Worker>,
    pub tools: Vec<ToolLoad>,
    storage: Storage,
}

#[derive(Deserialize)]
struct Worker {
    id: String,
    host: String,
    started_at: Timestamp,
    slots: usize,
    running: usize,
    draining: bool,
    tools: usize,
    problems: Vec<Problem>,
}

#[derive(Deserialize)]
pub struct ToolLoad {
    pub slug: Slug,
    pub workers: Vec<String>,
    pub workers_on_other_versions: Vec<String>,
    queued: u64,
    in_flight: u64,
}

#[derive(Deserialize)]
struct Storage {
    unfinished_calls: u64,
    finished_calls: u64,
    disk_bytes: u64,
    disk_limit_bytes: u64,
    memory_bytes: u64,
    memory_limit_bytes: u64,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let client = self.client.client()?;
        self.client.format.show(&client.json(client.get(&["status"])).await?, Status::print)
    }
}

impl Status {
    fn print(self) -> Result<()> {
        let Storage { unfinished_calls, finished_calls, .. } = self.storage;
        let share = |used, limit| format!("{} of {}", ByteSize(used), ByteSize(limit));
        let disk = share(self.storage.disk_bytes, self.storage.disk_limit_bytes);
        let memory = share(self.storage.memory_bytes, self.storage.memory_limit_bytes);
        print::line(format_args!("toolfleet {} with {} tools", self.version, self.tools.len()))?;
        print::line(format_args!("Calls:    {unfinished_calls} unfinished, {finished_calls} finished and kept"))?;
        print::line(format_args!("Storage:  {disk} on disk, {memory} in memory\n"))?;

        let workers = self.workers.iter().map(|worker| {
            let state = if worker.draining { "draining" } else { "serving" };
            let (load, age) = (format!("{}/{}", worker.running, worker.slots), print::age(worker.started_at));
            [worker.id.clone(), worker.host.clone(), state.into(), load, worker.tools.to_string(), age]
        });
        print::table(["WORKER", "HOST", "STATE", "RUNNING", "TOOLS", "UP FOR"], workers)?;

        let notable = self.tools.iter().filter(|tool| tool.queued + tool.in_flight > 0 || tool.workers.is_empty());
        let row = |tool: &ToolLoad| {
            [tool.slug.to_string(), tool.queued.to_string(), tool.in_flight.to_string(), tool.workers.len().to_string()]
        };
        if notable.clone().next().is_some() {
            print::line("")?;
            print::table(["TOOL", "QUEUED", "IN FLIGHT", "WORKERS"], notable.map(row))?;
        }
        for worker in &self.workers {
            for problem in &worker.problems {
                print::line(print::harmless(&format!("\nWorker {} could not load {problem}", worker.id)))?;
            }
        }
        Ok(())
    }
}
