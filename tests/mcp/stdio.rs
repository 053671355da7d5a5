use super::*;

#[tokio::test]
async fn the_command_carries_lines_to_the_gateway_and_back() {
    let fleet = Fleet::new();
    fleet.tool("echo", ECHO);
    let _up = fleet.up().await;
    let mut call = message(NEW, "tools/call", json!({"name": "echo", "arguments": {"n": "N"}}));
    call["id"] = "é".into();
    let input = format!("\u{feff}{}\r\n\n{{oops\n", call.to_string().replace(r#""N""#, "0.10000000000000000001"));

    let output = fleet.toolfleet(["mcp", "--user", "ann"]).stdin(input).run().await;
    assert_eq!(output.text().lines().count(), 2);
    assert_contains(output.text(), r#""structuredContent":{"n":0.10000000000000000001}"#);
    assert_contains(output.text(), "-32700");
    assert_eq!(fleet.toolfleet(["calls", "list", "--json"]).run().await.json()["calls"][0]["user_id"], "ann");

    let refused = fleet.toolfleet(["mcp", "--key", "wrong"]).stdin(call.to_string()).run().await.json();
    assert_eq!(refused["id"], "é");
    assert_contains(refused["error"]["message"].as_str().unwrap(), "the key is not valid");
}
