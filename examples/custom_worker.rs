//! A worker with one tool written in Rust. Beside a running `toolfleet up`:
//!
//! ```sh
//! TOOLFLEET_NATS=$(cat .toolfleet/nats-url) cargo run --example custom_worker
//! toolfleet call countdown from=10
//! ```

use std::time::Duration;

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use toolfleet_worker::{Bus, BusSettings, Effect, Failure, Progress, Run, RustTool, Settings, Toolset, Worker};

/// Callers get this type as the tool's JSON Schema.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Countdown {
    /// The number to start at.
    from: u8,
}

#[derive(serde::Serialize)]
struct Done {
    counted: u8,
}

/// On a timeout or a cancellation this future is dropped. Work outside it can await `run.cancelled()`.
async fn countdown(Countdown { from }: Countdown, run: Run) -> Result<Done, Failure> {
    for done in 0..from {
        run.text(&format!("{}\n", from - done)).await?;
        run.progress(Progress { progress: done.into(), total: Some(from.into()), message: None }).await?;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(Done { counted: from })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let tool = RustTool::new("countdown", "Counts down to zero.", countdown).effect(Effect::Read);
    let (_changes, tools) = watch::channel(Toolset { tools: vec![tool.into()], ..Toolset::default() });

    let mut terminate = signal(SignalKind::terminate())?;
    let bus = Bus::connect(&BusSettings { urls: vec![std::env::var("TOOLFLEET_NATS")?], ..Default::default() }).await?;
    let worker = Worker::start(bus, Settings::default(), tools).await?;
    tokio::select! {
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    worker.drain().await;
    Ok(())
}
