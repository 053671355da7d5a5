//! What is kept, what goes, and what happens when room runs out.

use futures::{StreamExt, stream};
use toolfleet_protocol::{CallId, Class, Timestamp};

use crate::harness::*;

async fn is_stored(gateway: &Node, id: &str) -> bool {
    gateway.get(&format!("/v1/calls/{id}")).await.status == 200
}

/// Whether any page of the journal names the call.
async fn is_in_a_page(nats: &Nats, id: &str) -> bool {
    nats.contents().await.iter().any(|message| message.starts_with("TF_JOURNAL") && message.contains(id))
}

async fn flood(count: usize, call: impl Fn() -> Request) {
    stream::iter(0..count).for_each_concurrent(8, async |_| assert_eq!(call().await["successful"], true)).await;
}

#[tokio::test]
async fn finished_calls_age_out_and_unfinished_ones_do_not() {
    let fleet = Fleet::new();
    fleet.script("unfinished", "", GATE);
    let nats = fleet.nats().await;
    let _worker = fleet.worker().await;
    let gateway = fleet.gateway().args(["--keep-durable-for", "1s", "--keep-quick-for", "1s"]).await;
    let unfinished = gateway.call("unfinished", json!({})).detach().await;
    let date = || gateway.call("current_date", json!({}));
    let calls = [date().await, date().header("Idempotency-Key", "k").await];
    for call in &calls {
        until("the call to age out", async || !is_stored(&gateway, call.id()).await).await;
    }
    assert!(is_stored(&gateway, &unfinished).await);
    fleet.open_gate("unfinished");
    for id in calls.iter().map(Answer::id).chain([&*unfinished]) {
        until("nothing to be left", async || !is_in_a_page(&nats, id).await).await;
    }
}

#[tokio::test]
async fn a_flood_evicts_only_finished_calls_of_its_own_kind() {
    let fleet = Fleet::new();
    let upstream = Upstream::start(async |request| {
        if request.uri.path() == "/unfinished" {
            std::future::pending::<()>().await;
        }
    })
    .await;
    fleet
        .tool("fetch", &format!("effect = 'read'\ntimeout = '10m'\nhttp.url = '{}/{{{{ args.path }}}}'", upstream.url));
    let nats = fleet.nats().await;
    let (_worker, gateway) =
        (fleet.worker().await, fleet.gateway().args(["--keep-durable", "20", "--keep-quick", "20"]).await);
    let api = gateway.api();
    let quick = || api.call("fetch", json!({"path": "now"}));
    let durable = || quick().header("Prefer", "respond-async, wait=60");
    let unfinished = api.call("fetch", json!({"path": "unfinished"})).detach().await;
    let (first_quick, first_durable, keyed) =
        (quick().await, durable().await, quick().header("Idempotency-Key", "k").await);

    flood(200, quick).await;
    until("quick calls to go", async || !is_in_a_page(&nats, first_quick.id()).await).await;
    assert!(!is_stored(&gateway, first_quick.id()).await && is_stored(&gateway, first_durable.id()).await);

    // These lie behind an unfinished call, which is copied forward once enough has been written after it.
    flood(200, durable).await;
    until("durable calls to go", async || !is_stored(&gateway, first_durable.id()).await).await;
    flood(64, || durable().field("arguments", json!({"path": "now", "pad": "x".repeat(100_000)}))).await;
    until("their pages to go", async || {
        durable().await.status == 200 && !is_in_a_page(&nats, first_durable.id()).await
    })
    .await;
    assert!(is_stored(&gateway, keyed.id()).await);

    // The oldest call of all has only just ended, so it is not the next to go.
    api.cancel(&unfinished).await.error(200, "cancelled");
    flood(4, durable).await;
    let mut events = api.events(&unfinished, None).await;
    events.finish().await;
    assert_eq!(events.kinds(), ["accepted", "started", "finished"]);
}

#[tokio::test]
async fn a_small_disk_refuses_calls_in_time_and_recovers() {
    let fleet = Fleet::new();
    let upstream = Upstream::start(async |request| request.body).await;
    fleet.tool(
        "echo",
        &format!("http.method = 'POST'\nhttp.url = '{}'\nhttp.json = '{{{{ args.text }}}}'", upstream.url),
    );
    let _nats = fleet.nats_with("jetstream { sync_interval: always, max_file_store: 16MB }").await;
    let (mut worker, gateway) = (fleet.worker().args(["--slots", "4"]).await, fleet.gateway().await);
    // One size travels in the call's messages, and the other is stored apart.
    for bytes in [100_000, 400_000] {
        worker.stop().await;
        let send = || gateway.call("echo", json!({"text": "x".repeat(bytes)})).header("Prefer", "respond-async");
        let (before, mut accepted) = (upstream.count(), 0);
        let refused = loop {
            match send().await {
                call if call.status == 202 => accepted += 1,
                refused => break refused,
            }
        };
        assert_contains(refused.error(429, "overloaded"), "of disk");

        worker.restart().await;
        until("an empty queue", async || gateway.get("/v1/status").await["storage"]["unfinished_calls"] == 0).await;
        assert!(accepted > 5 && upstream.count() == before + accepted, "{accepted}");
        until("room", async || gateway.get("/v1/status").await["storage"]["disk_bytes"].as_u64() < Some(4 << 20)).await;
    }
    gateway.call("echo", json!({"text": "x"})).await.data();
}

#[tokio::test]
async fn large_bodies_go_from_the_front_or_else_from_behind_one_that_is_needed() {
    let fleet = Fleet::new();
    fleet.script("guarded", "approval = true", "wc -c");
    let nats = fleet.nats().await;
    let client = async_nats::connect(nats.url()).await.unwrap();
    let mut purges = client.subscribe("$JS.API.STREAM.PURGE.TF_BLOBS").await.unwrap();
    let bounds = ["--max-disk", "16MB", "--keep-durable-for", "1s"];
    let (_worker, gateway) = (fleet.worker().await, fleet.gateway().args(bounds).await);
    let api = gateway.api();
    let padded = |bytes| json!({"a": 1, "b": 2, "pad": "x".repeat(bytes)});
    let add = || api.call("add_two_numbers", padded(3_000_000)).header("Prefer", "respond-async, wait=60");

    add().await.data();
    until("the stream to be empty", async || nats.stream_state("TF_BLOBS", "messages").await == 0).await;
    let purge: Value = serde_json::from_slice(&purges.next().await.unwrap().payload).unwrap();
    assert!(purge["seq"].as_u64() > Some(1) && purge["filter"] == "", "{purge}");

    let unfinished = api.call("guarded", padded(600_000)).detach().await;
    add().await.data();
    until("only its two parts to be left", async || nats.stream_state("TF_BLOBS", "messages").await == 2).await;

    let mut events = api.events(&unfinished, None).await;
    api.post(&format!("/v1/calls/{unfinished}/approve"), json!({})).await;
    assert_contains(&events.finish().await["data"].to_string(), "6000");
}

#[tokio::test]
async fn a_body_without_a_call_goes_even_if_it_is_listed_after_100_000_parts() {
    let fleet = Fleet::new();
    let nats = fleet.nats().await;
    let _gateway = fleet.gateway().await;
    let id = CallId::fresh(Class::Quick, Timestamp::now());

    // These name no call, so they stay.
    let client = async_nats::connect(nats.url()).await.unwrap();
    for batch in 0..20 {
        for part in 1..5000 {
            client.publish(format!("tf.quick_blob.a.{batch}.{part}"), "".into()).await.unwrap();
        }
        client.request(format!("tf.quick_blob.a.{batch}.0"), "".into()).await.unwrap();
    }
    client.request(format!("tf.quick_blob.z.{id}.call.1-ff.0"), "x".into()).await.unwrap();
    assert_eq!(nats.stream_state("TF_QUICK_BLOBS", "last_seq").await, 100_001);
    until("it to go", async || nats.stream_state("TF_QUICK_BLOBS", "messages").await == 100_000).await;
}

#[tokio::test]
async fn a_tenant_that_fills_a_bound_shuts_out_only_itself() {
    for (bound, value, bytes, tool, named) in [
        ("--max-disk", "8MB", 100_000, "add_two_numbers", "of disk"),
        ("--max-disk", "8MB", 400_000, "add_two_numbers", "of disk"),
        ("--max-calls", "60", 1, "guarded", "60 unfinished calls"),
    ] {
        let fleet = Fleet::new();
        fleet.script("guarded", "approval = true", "true");
        let up = fleet.up().args([bound, value]).await;
        let send = |tenant: &str, key: usize, bytes: usize| {
            let call =
                up.call(tool, json!({"a": 1, "b": 2, "pad": "x".repeat(bytes)})).header("Prefer", "respond-async");
            call.header("Toolfleet-Tenant", tenant).header("Idempotency-Key", &key.to_string())
        };
        let mut key = 0;
        while send("greedy", key, bytes).await.status == 202 {
            key += 1;
        }
        assert_contains(send("greedy", key, bytes).await.error(429, "overloaded"), named);
        assert_eq!(send("modest", 0, bytes).await.status, 202);
        assert_contains(send("greedy", key, bytes).await.error(429, "overloaded"), named);
    }
}

#[tokio::test]
async fn expired_keys_count_for_nothing_even_behind_a_keyed_call_that_awaits_approval() {
    let (fleet, upstream) = (Fleet::new(), Upstream::start(async |_| "sent").await);
    fleet.tool("send", &format!("http.method = 'POST'\nhttp.url = '{}'", upstream.url));
    fleet.script("guarded", "approval = true", "cat");
    let _nats = fleet.nats().await;
    let bounds = ["--max-calls", "40", "--max-disk", "4MB", "--keep-durable-for", "1s"];
    let (_worker, gateway) = (fleet.worker().await, fleet.gateway().args(bounds).await);
    let api = gateway.api();
    let guarded = || api.call("guarded", json!({"to": "ann"})).key("unfinished");
    let unfinished = guarded().detach().await;

    // Each round passes the bound on calls, and together they pass that on disk. All use the same keys.
    for round in 1..=3 {
        let send = |key| api.call("send", json!({"round": round, "pad": "x".repeat(40_000)})).key(key);
        for_each(50, async |key| assert_eq!(send(key).await.data(), "sent")).await;
        until("the keys to expire", async || api.storage("finished_calls").await == 0).await;
        until("their room", async || api.storage("disk_bytes").await < 500_000).await;
        assert_eq!(upstream.count(), 50 * round);
    }
    assert_eq!(guarded().detach().await, unfinished);
    let mut events = api.events(&unfinished, None).await;
    api.post(&format!("/v1/calls/{unfinished}/approve"), json!({})).await;
    assert_contains(events.finish().await["data"].as_str().unwrap(), "ann");
}

#[tokio::test]
async fn a_store_that_results_fill_ends_every_call_and_can_be_cleared() {
    const LIMIT: u64 = 8_000_000;
    // Each result is a small share of the limit, since only 15% of that is kept for small tenants' output.
    const CALLS: usize = 100;
    let (fleet, upstream) = (Fleet::new(), Upstream::start(async |_| "x".repeat(150_000)).await);
    fleet.tool("export", &format!("http.method = 'POST'\nhttp.url = '{}'", upstream.url));
    fleet.script("guarded", "approval = true", "true");
    let nats = fleet.nats_with(&format!("jetstream {{ sync_interval: always, max_file_store: {} }}", 2 * LIMIT)).await;
    let (mut worker, gateway) = (fleet.worker().await, fleet.gateway().await);
    let api = gateway.api();
    let call = |tool: &str, key: usize| api.call(tool, json!({})).tenant("greedy").key(key);
    worker.stop().await;
    let unfinished = for_each(3, async |key| call("guarded", key).detach().await).await;
    for_each(CALLS, async |key| call("export", key).detach().await).await;
    worker.restart().await;
    until("all to end", async || api.storage("unfinished_calls").await == 3).await;

    // Their keys still answer, although there is no room for a new call.
    let outcomes = for_each(CALLS, async |key| call("export", key).await).await;
    let (stored, dropped): (Vec<_>, Vec<_>) = outcomes.iter().partition(|call| call["successful"] == true);
    assert!(stored.len() >= 10 && !dropped.is_empty() && upstream.count() == CALLS, "{} were stored", stored.len());
    for call in dropped {
        let message = call["error"]["message"].as_str().unwrap();
        assert!(message.contains("limit of storage") && message.contains("may have taken effect"), "{call:?}");
        assert_eq!((&call["error"]["code"], &call["error"]["retryable"]), (&json!("too_large"), &json!(false)));
    }
    assert_contains(call("export", CALLS).await.error(429, "overloaded"), "of disk");
    api.call("export", json!({})).tenant("modest").await.data();
    let used = nats.monitor("/jsz").await["storage"].as_u64().unwrap();
    assert!(used < LIMIT * 3 / 2, "{used}");

    api.cancel(&unfinished[0]).tenant("greedy").await.error(200, "cancelled");
    api.post(&format!("/v1/calls/{}/deny", unfinished[1]), json!({})).tenant("greedy").await.error(200, "denied");
    api.delete("/v1/tenants/greedy").await.ok();
    until("room", async || api.storage("disk_bytes").await < LIMIT / 4).await;
    until("a call to be taken", async || call("export", 0).await["successful"] == true).await;
    assert_eq!((upstream.count(), api.storage("unfinished_calls").await), (CALLS + 2, 0));
}

#[tokio::test]
async fn readiness_fails_while_pages_cannot_be_stored() {
    let fleet = Fleet::new();
    fleet.script("send", "", "echo run >> runs");
    let nats = fleet.nats().await;
    let (_worker, gateway) = (fleet.worker().await, fleet.gateway().await);
    gateway.call("send", json!({})).key("first").await.data();
    let limit_to = async |bytes: i64| {
        for stream in ["TF_JOURNAL_K0", "TF_JOURNAL_K1"] {
            let mut config = nats.ask(&format!("STREAM.INFO.{stream}"), json!({})).await["config"].take();
            config["max_msg_size"] = bytes.into();
            assert_eq!(nats.ask(&format!("STREAM.UPDATE.{stream}"), config).await["error"], Value::Null);
        }
    };
    // A takeover still fits, and no page does.
    limit_to(10).await;
    tokio::spawn(gateway.call("send", json!({})).key("second").send());
    until("the gateway to say so", async || gateway.get("/readyz").await.status == 503).await;
    assert_eq!(fleet.read("tools/send/runs"), "run\n");

    limit_to(-1).await;
    until("the gateway to be ready", async || gateway.get("/readyz").await.status == 200).await;
    gateway.call("send", json!({})).key("second").await.data();
    assert_eq!(fleet.read("tools/send/runs"), "run\nrun\n");
}

#[tokio::test]
async fn a_repeat_of_a_write_whose_result_cannot_be_read_is_not_called_refused() {
    let (fleet, upstream) = (Fleet::new(), Upstream::start(async |_| "x".repeat(200_000)).await);
    fleet.tool("export", &format!("http.method = 'POST'\nhttp.url = '{}'", upstream.url));
    let nats = fleet.nats().await;
    let (mut worker, gateway) = (fleet.worker().await, fleet.gateway().await);
    let send = || gateway.call("export", json!({})).key("k");
    let first = send().await;
    first.data();
    // It still has a copy.
    worker.stop().await;
    nats.ask("STREAM.PURGE.TF_BLOBS", json!({})).await;
    for again in [send().await, send().header("Prefer", "respond-async").await] {
        assert_eq!((again.id(), &again["error"]["retryable"]), (first.id(), &json!(false)));
        assert_contains(again["error"]["message"].as_str().unwrap(), "may have taken effect");
    }
    assert_eq!(upstream.count(), 1);
}

#[tokio::test]
async fn a_large_result_is_read_from_the_stream_while_the_worker_that_has_its_copy_is_frozen() {
    let text: String = (0..200_000).map(|number| format!("n{number}")).collect();
    let served = text.clone();
    let (fleet, upstream) = (Fleet::new(), Upstream::start(move |_| std::future::ready(served.clone())).await);
    fleet.tool("export", &format!("http.method = 'POST'\nhttp.url = '{}'", upstream.url));
    let _nats = fleet.nats().await;
    let (worker, gateway) = (fleet.worker().await, fleet.gateway().await);
    let send = || gateway.call("export", json!({})).key("k");
    assert!(*send().await.data() == text);
    worker.pause();
    assert!(*send().await.data() == text);
    worker.resume();
    assert_eq!(upstream.count(), 1);
}
