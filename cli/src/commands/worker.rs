//! `toolfleet worker`

use anyhow::Result;

use crate::{
    parts::{BusFlags, SharedFlags, WorkerFlags},
    print,
    signals::Stop,
};

#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    worker: WorkerFlags,
    #[command(flatten)]
    shared: SharedFlags,
    #[command(flatten)]
    bus: BusFlags,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let stop = Stop::on_signals()?;
        let starting = async {
            let (bus, tools) = tokio::try_join!(self.bus.connect(), self.worker.folder.watch())?;
            self.worker.start(bus, &self.shared, tools).await
        };
        let Some(worker) = stop.drain.run_until_cancelled(starting).await.transpose()? else { return Ok(()) };
        print::line("The worker is ready")?;
        stop.drain.cancelled().await;
        worker.drain_until(stop.force.cancelled()).await;
        Ok(())
    }
}
