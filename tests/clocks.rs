//! Gateways and workers whose clocks are two minutes off, by libfaketime.

use std::{
    env,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use futures::future::join_all;
use toolfleet_protocol::Timestamp;

use crate::harness::*;

const SKEW: Duration = Duration::from_secs(120);

/// The system's, or the one that `scripts/get-programs faketime` unpacked.
fn libfaketime() -> PathBuf {
    let library = format!("usr/lib/{}-linux-gnu/faketime/libfaketime.so.1", env::consts::ARCH);
    let unpacked = env::split_paths(&env::var_os("PATH").unwrap()).map(|bin| bin.join("../root")).collect::<Vec<_>>();
    let mut paths = unpacked.into_iter().chain(["/".into()]).map(|root| root.join(&library));
    paths.find(|path| path.exists()).expect("libfaketime is installed, as scripts/test does it")
}

async fn skewed(launch: Launch<'_>, sign: char) -> Node {
    let launch = launch.env("LD_PRELOAD", libfaketime()).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let node = launch.env("FAKETIME", format!("{sign}{}", SKEW.as_secs())).await;
    let side = if sign == '+' { "s ahead of that of NATS" } else { "s behind that of NATS" };
    until("the clock to be corrected", async || node.log().contains(side)).await;
    node
}

#[tokio::test]
async fn rates_concurrency_and_deadlines_hold_with_clocks_ahead_and_behind() {
    let (fleet, paced) = (Fleet::new(), Upstream::start(async |_| "ok").await);
    let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let shared = counts.clone();
    let narrow = Upstream::start(move |_| {
        let counts = shared.clone();
        async move {
            let [running, most] = &*counts;
            most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(Duration::from_millis(100)).await;
            running.fetch_sub(1, SeqCst);
        }
    })
    .await;
    fleet.tool("paced", &format!("http.url = '{}'\nrate = '10/s'", paced.url));
    fleet.tool("narrow", &format!("http.url = '{}'\nconcurrency = 4", narrow.url));
    fleet.script("hang", "timeout = '10m'", GATE);
    let _nats = fleet.nats().await;
    let _workers = [skewed(fleet.worker(), '+').await, skewed(fleet.worker(), '-').await, fleet.worker().await];
    let gateways = [skewed(fleet.gateway(), '+').await, skewed(fleet.gateway(), '-').await];
    for gateway in &gateways {
        until("three workers", async || gateway.api().tool("paced").await.is_some_and(|it| it["workers"] == 3)).await;
    }

    let start = Instant::now();
    let call = |slug, n: usize| gateways[n % 2].call(slug, json!({})).field("deadline", "50s").into_future();
    for answer in join_all((0..30).flat_map(|n| [call("paced", n), call("narrow", n)])).await {
        answer.data();
    }
    // Not `attempts`, which also counts a claim that a slow disk has made late for its rate.
    assert_eq!((paced.count(), narrow.count()), (30, 30));
    for request in paced.requests() {
        assert!(request.at - start >= Duration::from_millis(95) * request.index as u32, "{} was early", request.index);
    }
    assert!(counts[1].load(SeqCst) <= 4, "{counts:?}");

    for gateway in &gateways {
        let (start, sent_at) = (Instant::now(), Timestamp::now());
        let answer = gateway.call("hang", json!({})).field("deadline", "1s").await;
        answer.error(200, "timeout");
        assert!(start.elapsed() > Duration::from_millis(800));
        let details = gateway.get(&format!("/v1/calls/{}/details", answer.id())).await;
        let accepted_at: Timestamp = details["accepted_at"].as_str().unwrap().parse().unwrap();
        assert!((sent_at - SKEW / 2..sent_at + SKEW / 2).contains(&accepted_at), "{details:?}");
    }
}

#[tokio::test]
async fn a_tool_is_told_its_deadline_on_the_clock_of_its_own_machine() {
    let fleet = Fleet::new();
    fleet.script("shell", "", "printf $CALL_DEADLINE");
    let python =
        "from toolfleet_host import current_call\ndef python() -> str:\n  'Tells.'\n  return current_call().deadline";
    fleet.write("tools/snake.py", python);
    let node = "import { currentCall } from 'toolfleet-host';
        export const node = { description: 'Tells.', inputSchema: {type: 'object'}, execute: () => currentCall().deadline };";
    fleet.write("tools/script.mjs", node);
    let (_nats, gateway) = (fleet.nats().await, fleet.gateway().await);
    for sign in ['+', '-'] {
        let mut worker = skewed(fleet.worker(), sign).await;
        for tool in ["shell", "python", "node"] {
            gateway.api().knows(tool).await;
            let on_worker = || if sign == '+' { Timestamp::now() + SKEW } else { Timestamp::now() - SKEW };
            let (before, answer) = (on_worker(), gateway.call(tool, json!({})).await);
            let deadline: Timestamp = answer.data().as_str().unwrap().parse().unwrap();
            assert!((before..on_worker() + Duration::from_secs(70)).contains(&deadline), "{tool} {sign}: {deadline}");
        }
        worker.stop().await;
    }
}
