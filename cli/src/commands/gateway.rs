//! `toolfleet gateway`

use anyhow::Result;

use crate::{
    data_folder,
    parts::{BusFlags, GatewayFlags, KeyCheck, SharedFlags},
    print,
    signals::Stop,
};

#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    gateway: GatewayFlags,
    #[command(flatten)]
    key_check: KeyCheck,
    #[command(flatten)]
    shared: SharedFlags,
    #[command(flatten)]
    bus: BusFlags,
}

impl Command {
    pub async fn run(mut self) -> Result<()> {
        let stop = Stop::on_signals()?;
        let (listener, url) = self.gateway.listen().await?;
        if let (None, Some(data)) = (&self.gateway.admin_key, self.bus.joined_up()) {
            self.gateway.admin_key = data.read(data_folder::ADMIN_KEY)?;
        }
        self.bus.share_secrets(&mut self.shared.secrets)?;
        let bus = self.bus.connect().await?;
        if self.shared.secrets.secret_key.is_some() {
            self.key_check.run(&bus, &self.shared.secrets.keyring()?, "TOOLFLEET_SECRET_KEY").await?;
        }
        let gateway = self.gateway.start(bus, &self.shared).await?;
        print::line(format_args!("The gateway is ready at {url}"))?;
        let serving = gateway.serve(listener, stop.drain.cancelled());
        Ok(stop.force.run_until_cancelled(serving).await.unwrap_or(Ok(()))?)
    }
}
