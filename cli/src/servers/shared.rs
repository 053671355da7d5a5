//! The flags that gateways and workers have in common.

use std::time::Duration;

use super::secrets::SecretFlags;

#[derive(clap::Args)]
#[command(next_help_heading = "Gateway and worker")]
pub struct SharedFlags {
    /// How long a stop waits for running calls, and for instances to become idle [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub grace: Option<Duration>,
    #[command(flatten)]
    pub secrets: SecretFlags,
}
