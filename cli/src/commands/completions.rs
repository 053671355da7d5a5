//! `toolfleet completions`

use anyhow::Result;
use clap::CommandFactory;

#[derive(clap::Args)]
pub struct Command {
    shell: clap_complete::Shell,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Cli::command(), "toolfleet", &mut script);
        crate::print::line(String::from_utf8(script)?.trim_end())
    }
}
