//! The gateway's HTTP interface: keys, the tool list, the ways to call, and bad requests.

use crate::harness::*;

#[tokio::test]
async fn only_the_health_checks_need_no_key() {
    let fleet = Fleet::new();
    let up = fleet.up().await;
    for stranger in [up.api().without_key(), up.api().with_key("wrong")] {
        stranger.get("/v1/tools").await.error(401, "unauthorized");
        stranger.call("add_two_numbers", json!({"a": 1, "b": 2})).await.error(401, "unauthorized");
        assert_eq!((stranger.get("/healthz").await.status, stranger.get("/readyz").await.status), (200, 200));
    }
}

#[tokio::test]
async fn a_new_fleet_lists_and_runs_its_built_in_tools_and_describes_itself() {
    let fleet = Fleet::new();
    let up = fleet.up().await;
    let add = up.api().tool("add_two_numbers").await.unwrap();
    assert_eq!((&add["effect"], &add["input_schema"]["required"]), (&json!("read"), &json!(["a", "b"])));

    let sum = up.call("add_two_numbers", json!({"a": 1, "b": 2})).await;
    let whole = json!({"id": sum.id(), "tool": "add_two_numbers", "status": "finished", "successful": true,
        "data": {"sum": 3}, "error": null, "attempts": 1, "cached": false});
    assert_eq!(sum.json, whole);
    assert_eq!(up.get(&format!("/v1/calls/{}", sum.id())).await.data(), &whole["data"]);
    assert!(up.call("current_date", json!({})).await.data()["date"].is_string());
    assert!(up.get("/openapi.json").await["paths"]["/v1/tools/{slug}/calls"]["post"].is_object());
}

#[tokio::test]
async fn a_detached_call_is_read_back_with_its_events() {
    let fleet = Fleet::new();
    fleet.script("slow", "", &format!("{GATE}; echo done"));
    let up = fleet.up().await;
    let request = up.call("slow", json!({})).header("Prefer", "respond-async").header("Accept", "text/event-stream");
    let accepted = request.await;
    assert_eq!((accepted.status, accepted.header("Location")), (202, &*format!("/v1/calls/{}", accepted.id())));
    assert_ne!(up.get(accepted.header("Location")).await["status"], "finished");

    fleet.open_gate("slow");
    assert_eq!(up.api().finished(accepted.id()).await.data(), "done\n");
    let mut events = up.api().events(accepted.id(), None).await;
    events.finish().await;
    assert_eq!(events.kinds(), ["accepted", "started", "chunk", "finished"]);
    assert_eq!(up.call("slow", json!({})).header("Prefer", "respond-async, wait=30").await.data(), "done\n");
}

#[tokio::test]
async fn bad_requests_are_refused_in_one_shape_and_harm_nothing() {
    let fleet = Fleet::new();
    let up = fleet.up().await;
    let add = || up.call("add_two_numbers", json!({"a": 1, "b": 2}));
    let deep = format!(r#"{{"arguments":{{"a":{}{}}}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for (request, cause) in [
        (add().body(r#"{"arguments":{"a":1,"#), "EOF"),
        (add().body(&b"{\"arguments\":{\"a\":\"\xff\"}}"[..]), "column"),
        (add().body(deep), "100 levels"),
        (add().field("deadline", "soon"), "deadline"),
        (up.call("add_two_number", json!({})), "add_two_number"),
        (up.call("a.b>", json!({})), "a.b>"),
        (up.get("/v1/calls/nonsense"), "no such call"),
    ] {
        let refused = request.await;
        assert!((400..500).contains(&refused.status) && refused["id"].is_null(), "{refused:?}");
        assert_eq!((&refused["successful"], &refused["error"]["retryable"]), (&json!(false), &json!(false)));
        assert_contains(refused["error"]["message"].as_str().unwrap(), cause);
    }
    up.call("nothing", json!({})).await.error(404, "unknown_tool");
    assert_eq!(add().await.data()["sum"], 3);
}
