//! Which failures are tried again, and deadlines.

use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use futures::future::join_all;

use crate::harness::*;

fn http_tool(fleet: &Fleet, effect: &str, url: &str) {
    let request =
        format!("http.method = 'POST'\nhttp.url = '{url}'\nhttp.headers.Key = '{{{{ call.idempotency_key }}}}'");
    fleet.tool(effect, &format!("effect = '{effect}'\n{request}"));
}

#[tokio::test]
async fn a_failure_is_retried_only_where_the_effect_allows_it() {
    let fleet = Fleet::new();
    let mut upstreams = Vec::new();
    for effect in ["read", "idempotent", "write"] {
        let upstream = Upstream::start(async |_| StatusCode::INTERNAL_SERVER_ERROR).await;
        http_tool(&fleet, effect, &upstream.url);
        upstreams.push((effect, upstream));
    }
    let up = fleet.up().await;
    join_all(upstreams.iter().map(async |(effect, upstream)| {
        let (call, is_write) = (up.call(effect, json!({})).await, *effect == "write");
        let (requests, attempts) = (upstream.requests(), if is_write { 1 } else { 3 });
        assert_eq!(call.error(200, "tool_failed").contains("may have taken effect"), is_write);
        assert_eq!((&call["attempts"], &call["error"]["retryable"]), (&json!(attempts), &json!(!is_write)));
        assert_eq!(requests.len(), attempts);
        for (pair, backoff) in requests.windows(2).zip([250, 500]) {
            assert!(pair[1].at - pair[0].at >= Duration::from_millis(backoff));
            assert!(pair[1].header("Key") == pair[0].header("Key") && !pair[0].header("Key").is_empty());
        }
    }))
    .await;
}

#[tokio::test]
async fn a_write_is_retried_when_it_certainly_did_nothing_and_no_sooner_than_asked() {
    let fleet = Fleet::new();
    let upstream = Upstream::start(async |request| {
        let in_three_seconds = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
        match ["1", &in_three_seconds, "-9e99 soon"].get(request.index) {
            Some(wait) => Err((StatusCode::TOO_MANY_REQUESTS, [("Retry-After", wait.to_string())])),
            None => Ok("sent"),
        }
    })
    .await;
    fleet.tool("send", &format!("attempts = 4\nhttp.method = 'POST'\nhttp.url = '{}'", upstream.url));
    let up = fleet.up().await;
    let call = up.call("send", json!({})).await;
    assert_eq!((call.data(), &call["attempts"]), (&json!("sent"), &json!(4)));
    for (pair, asked) in upstream.requests().windows(2).zip([1, 2]) {
        assert!(pair[1].at - pair[0].at >= Duration::from_secs(asked));
    }
}

#[tokio::test]
async fn a_deadline_ends_a_running_write_and_a_call_that_no_worker_comes_for() {
    let fleet = Fleet::new();
    fleet.script("send", "", "echo $ARGS_N >> runs; sleep 600");
    let _nats = fleet.nats().await;
    let (mut worker, gateway) = (fleet.worker().await, fleet.gateway().await);
    let send = |n: u8, deadline: &str| gateway.call("send", json!({ "n": n })).field("deadline", deadline);
    let running = send(1, "3s").await;
    assert_contains(running.error(200, "timeout"), "may have taken effect");
    assert_eq!(running["error"]["retryable"], false);

    worker.stop().await;
    let queued = send(2, "300ms").await;
    assert_contains(queued.error(200, "timeout"), "waited");
    assert_eq!((&queued["attempts"], &queued["error"]["retryable"]), (&json!(0), &json!(true)));
    // Nobody reads this one, and the queue empties all the same.
    send(3, "300ms").detach().await;
    until("an empty queue", async || gateway.get("/v1/status").await["storage"]["unfinished_calls"] == 0).await;
    assert_eq!(fleet.read("tools/send/runs"), "1\n");
}
