//! Gateways and workers as separate processes.

use std::path::Path;

use crate::harness::*;

#[tokio::test]
async fn a_second_worker_takes_what_the_first_has_no_slot_for() {
    let fleet = Fleet::new();
    fleet.script("slow", "", &format!("echo $PPID >> running; {GATE}"));
    let _nats = fleet.nats().await;
    let _first = fleet.worker().args(["--slots", "2"]).await;
    let gateways = [fleet.gateway().await, fleet.gateway().await];
    let mut ids = Vec::new();
    for gateway in gateways.iter().cycle().take(6) {
        ids.push(gateway.call("slow", json!({})).detach().await);
    }
    let running = || fleet.read("tools/slow/running").lines().map(String::from).collect::<Vec<_>>();
    until("two runs", async || running().len() >= 2).await;

    let _second = fleet.worker().args(["--slots", "2"]).await;
    until("four runs", async || running().len() >= 4).await;
    assert!(running().len() == 4 && running()[1] != running()[2], "{:?}", running());
    fleet.open_gate("slow");
    for id in ids {
        assert_eq!(gateways[1].api().finished(&id).await["successful"], true);
    }
    assert_eq!(running().len(), 6);
}

#[tokio::test]
async fn a_worker_serves_only_the_tools_that_it_is_told_to() {
    let fleet = Fleet::new();
    for slug in ["mail_send", "search"] {
        fleet.toolkit(
            slug,
            &format!("env = ['POOL']\n[tools.{slug}]\ndescription = 'x'\ncommand = ['printenv', 'POOL']"),
        );
    }
    let _nats = fleet.nats().await;
    let _mail = fleet.worker().args(["--only", "mail_*"]).env("POOL", "mail").await;
    let gateway = fleet.gateway().await;
    gateway.call("search", json!({})).await.error(404, "unknown_tool");
    let _rest = fleet.worker().env("TOOLFLEET_ONLY", "search,add_*").env("POOL", "rest").await;
    gateway.api().knows("search").await;
    for _ in 0..4 {
        assert_eq!(gateway.call("mail_send", json!({})).await.data(), "mail\n");
        assert_eq!(gateway.call("search", json!({})).await.data(), "rest\n");
    }
}

#[tokio::test]
async fn a_cluster_runs_calls_and_keeps_three_copies() {
    let fleet = Fleet::new();
    let cluster = fleet.cluster().await;
    let (_worker, gateway) = (fleet.worker().await, fleet.gateway().await);
    gateway.api().knows("add_two_numbers").await;
    let id = gateway.call("add_two_numbers", json!({"a": 1, "b": 2})).detach().await;
    assert_eq!(gateway.api().finished(&id).await.data()["sum"], 3);
    let report = cluster[0].monitor("/jsz?streams=true&config=true").await;
    let streams = report["account_details"][0]["stream_detail"].as_array().unwrap();
    assert!(streams.iter().all(|stream| stream["config"]["num_replicas"] == 3));
}

#[tokio::test]
async fn the_example_of_a_custom_worker_streams_and_reports_progress() {
    let fleet = Fleet::new();
    let up = fleet.up().await;
    // Cargo builds examples for `cargo test`, unless it is told to build one test alone.
    let example = Path::new(TOOLFLEET).with_file_name("examples/custom_worker");
    let _worker = fleet.program(example).env("TOOLFLEET_NATS", fleet.read(".toolfleet/nats-url").trim()).spawn();
    up.api().knows("countdown").await;
    assert_eq!(up.api().tool("countdown").await.unwrap()["input_schema"]["required"], json!(["from"]));
    let mut events = up.call("countdown", json!({"from": "2"})).stream().await;
    assert_eq!(events.finish().await["data"], json!({"counted": 2}));
    assert!(events.output() == b"2\n1\n" && events.kinds().contains(&"progress"));
}

#[tokio::test]
async fn nats_is_reached_with_a_token_over_mutual_tls() {
    let fleet = Fleet::new();
    let certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -keyout key.pem \
        -out cert.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    fleet.program("openssl").args(certify.split_whitespace()).run().await.text();
    let tls = "tls { cert_file: cert.pem, key_file: key.pem, ca_file: cert.pem, verify: true }";
    let _nats = fleet.nats_with(&format!("{tls}\nauthorization {{ token: sesame }}")).await;
    let flags = ["--nats-tls-ca", "cert.pem", "--nats-tls-cert", "cert.pem", "--nats-tls-key", "key.pem"];

    let refused = fleet.worker().args(flags).env("TOOLFLEET_NATS_TOKEN", "wrong").run().await;
    assert_contains(refused.failure(), "authorization");
    let _worker = fleet.worker().args(flags).env("TOOLFLEET_NATS_TOKEN", "sesame").await;
    let gateway = fleet.gateway().args(flags).args(["--nats-token", "sesame"]).await;
    assert_eq!(gateway.call("add_two_numbers", json!({"a": 1, "b": 2})).await.data()["sum"], 3);
}

#[tokio::test]
async fn gateways_and_workers_may_start_before_nats() {
    let fleet = Fleet::new();
    let mut nats = fleet.nats().await;
    nats.kill().await;
    let (mut worker, gateway) = (fleet.worker().spawn(), fleet.gateway().await);
    assert_eq!((gateway.get("/healthz").await.status, gateway.get("/readyz").await.status), (200, 503));
    worker.logged("waiting for NATS").await;

    nats.restart().await;
    gateway.api().knows("add_two_numbers").await;
    assert_eq!(gateway.call("add_two_numbers", json!({"a": 1, "b": 2})).await.data()["sum"], 3);
    worker.stop().await;
}
