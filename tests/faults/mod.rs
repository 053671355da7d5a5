//! Kills, pauses, restarts and cuts off the parts of a fleet under mixed load, and checks what its callers saw.
//!
//! `FAULT_SEED` picks the faults and the calls. Their timing is up to the machine, so a run is not repeated exactly.
//! `TOOLFLEET_BINARY` names another build to test than the one that comes with the tests.

mod caller;
mod checker;
mod nemesis;
mod network;
mod tools;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{sync::Semaphore, task::JoinSet};
use tokio_util::sync::CancellationToken;

use self::{caller::Caller, nemesis::Nemesis, network::Network, tools::Ledger};
use crate::harness::*;

const LEASE: Duration = Duration::from_secs(2);
/// Enough that calls keep coming while many wait out a fault.
const CALLERS: usize = 3000;

/// A run goes on until it has had this many accepted calls and faults.
struct Plan {
    calls: usize,
    faults: usize,
    calls_per_second: u32,
    /// The longest that one fault lasts. NATS takes up to 9 s to replace a leader.
    longest_fault: Duration,
}

#[tokio::test]
async fn short_run() {
    run(Plan { calls: 400, faults: 10, calls_per_second: 40, longest_fault: 3 * LEASE }).await;
}

#[tokio::test]
#[ignore = "takes ten minutes or more: see docs/guarantees.md"]
async fn long_run() {
    run(Plan { calls: 100_000, faults: 200, calls_per_second: 250, longest_fault: 7 * LEASE }).await;
}

async fn run(plan: Plan) {
    let seed = std::env::var("FAULT_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files.min(1 << 16), most_files).unwrap();
    let binary = std::env::var("TOOLFLEET_BINARY").unwrap_or(TOOLFLEET.into());
    let (fleet, network) = (Fleet::new(), Network::default());
    let ledger = Ledger::with_tools(&fleet).await;
    let mut servers = network.cluster(&fleet).await;
    let (mut workers, mut gateways) = (Vec::new(), Vec::new());
    for name in ["worker 0", "worker 1", "worker 2"] {
        let lease = humantime::format_duration(LEASE).to_string();
        workers.push(
            fleet.program(&binary).args(["worker", "--nats", &network.urls(name, &servers), "--lease", &lease]).await,
        );
    }
    for name in ["gateway 0", "gateway 1"] {
        // Low enough for a long run to have calls removed all the time, and high enough to read each one back first.
        let keep = ["--keep-durable", "25000", "--keep-quick", "15000", "--grace", "3s"];
        let (nats, listen) = (network.urls(name, &servers), format!("127.0.0.1:{}", free_port()));
        gateways.push(fleet.program(&binary).args(["gateway", "--nats", &nats, "--listen", &listen]).args(keep).await);
    }
    for gateway in &gateways {
        gateway.api().knows("write").await;
    }

    let (began, calm) = (Instant::now(), CancellationToken::new());
    let (apis, nemesis) = (gateways.iter().map(Node::api).collect::<Arc<[Api]>>(), Nemesis::new(&network, seed, &plan));
    let (mut calls, accepted) = (JoinSet::new(), Arc::new(AtomicUsize::new(0)));
    let load = async {
        let callers = Arc::new(Semaphore::new(CALLERS));
        let mut pace = tokio::time::interval(Duration::from_secs(1) / plan.calls_per_second);
        pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        while accepted.load(Relaxed) < plan.calls || nemesis.count() < plan.faults {
            pace.tick().await;
            let (turn, calm, accepted) =
                (callers.clone().acquire_owned().await.unwrap(), calm.clone(), accepted.clone());
            let mut caller = Caller::new(apis.clone(), seed, calls.len() as u64);
            if calls.len() % 10_000 == 9_999 {
                eprintln!("{} calls accepted so far", accepted.load(Relaxed));
            }
            calls.spawn(async move {
                accepted.fetch_add(Box::pin(caller.call()).await.into(), Relaxed);
                drop(turn);
                // By then a worker that was paused or cut off has come back, and done whatever harm it can.
                calm.run_until_cancelled(tokio::time::sleep(plan.longest_fault + LEASE)).await;
                Box::pin(caller.read_back()).await
            });
        }
        nemesis.stop();
    };
    tokio::join!(
        load,
        nemesis.harass_servers(&mut servers),
        nemesis.harass("worker", &mut workers),
        nemesis.harass("gateway", &mut gateways),
    );
    tokio::time::sleep(LEASE).await;
    calm.cancel();
    let stories = calls.join_all().await;
    let unfinished = async || apis[0].get("/v1/status").await["storage"]["unfinished_calls"].clone();
    until("the queues to empty", async || unfinished().await == 0).await;

    let runs = ledger.runs(&fleet);
    let (mut outcomes, mut violations) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, Vec<_>>::new());
    for story in &stories {
        *outcomes.entry(story.outcome()).or_default() += 1;
        for violation in checker::check(story, runs.get(&story.token).copied().unwrap_or(0)) {
            violations.entry(violation).or_default().push(story);
        }
    }
    eprintln!("seed {seed}: {accepted:?} accepted calls and {} faults in {:.0?}", nemesis.count(), began.elapsed());
    eprintln!("faults: {:?}\noutcomes: {outcomes:?}", nemesis.tally());
    for (violation, stories) in &violations {
        let tokens: Vec<_> = stories.iter().take(20).map(|story| &story.token).collect();
        eprintln!("{violation:?} in {} calls, {tokens:?}, the first being {:?}", stories.len(), stories[0]);
    }
    assert!(violations.is_empty(), "promises were broken: {:?}", violations.keys());
    assert!(outcomes["successful"] > stories.len() / 4, "too few calls got through for the run to show anything");
}
