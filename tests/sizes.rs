//! Large arguments and results work whatever NATS's payload limit, and larger ones are refused by name.

use crate::harness::*;

const MIB: usize = 1024 * 1024;
const FILL: &str = "echo run >> runs; head -c \"$ARGS_SIZE\" /dev/zero | tr '\\0' x";

#[tokio::test]
async fn results_come_whole_up_to_the_limit_and_are_not_run_again_past_it() {
    let fleet = Fleet::new();
    fleet.script("fill", "effect = 'read'", FILL);
    let up = fleet.up().await;
    for size in [MIB - 10, 5 * MIB, 64 * MIB] {
        let answer = up.call("fill", json!({ "size": size })).await;
        assert!(*answer.data() == "x".repeat(size));
    }
    assert_contains(up.call("fill", json!({"size": 64 * MIB + 1})).await.error(200, "too_large"), "64 MiB");
    assert_eq!(fleet.read("tools/fill/runs").lines().count(), 4);
}

#[tokio::test]
async fn arguments_and_errors_of_any_size_pass_a_server_with_small_messages() {
    let fleet = Fleet::new();
    fleet.script("count", "output = 'json'", "wc -c");
    fleet.script("fail", "effect = 'read'", &format!("{FILL} >&2; echo ' the last words' >&2; exit 1"));
    let _nats = fleet.nats_with("max_payload: 64KB").await;
    let (_worker, gateway) = (fleet.worker().await, fleet.gateway().await);
    let of_size = |size: usize| json!({"t": "x".repeat(size - r#"{"t":""}"#.len())});
    for size in [2 * MIB, 8 * MIB] {
        let counted = gateway.call("count", of_size(size)).await.data().as_u64().unwrap() as usize;
        assert!((size..=size + 1).contains(&counted), "{counted} of {size}");
    }
    assert_contains(gateway.call("count", of_size(8 * MIB + 1)).await.error(413, "too_large"), "8 MiB");

    let failed = gateway.call("fail", json!({"size": 2 * MIB})).await;
    assert_contains(failed.error(200, "tool_failed"), "the last words");
    assert_eq!(fleet.read("tools/fail/runs"), "run\n");
}
