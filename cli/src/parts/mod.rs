//! The flags of each part of a fleet, and how that part is started from them. `up` runs them all in one process.

mod bus;
mod gateway;
mod key_check;
mod secrets;
mod worker;

use std::time::Duration;

pub use bus::BusFlags;
pub use gateway::GatewayFlags;
pub use key_check::KeyCheck;
pub use secrets::{SecretFlags, close_memory, secrets_in_url};
pub use worker::{FolderFlags, WorkerFlags};

/// The flags that gateways and workers have in common.
#[derive(clap::Args)]
#[command(next_help_heading = "Gateway and worker")]
pub struct SharedFlags {
    /// How long a stop waits for running calls [default: until they end or time out]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub grace: Option<Duration>,
    #[command(flatten)]
    pub secrets: SecretFlags,
}
