use super::*;

const TASKS: &str = "io.modelcontextprotocol/tasks";

fn with_tasks(api: &Api, method: &str, mut params: Value) -> Request {
    params["_meta"] = json!({"io.modelcontextprotocol/clientCapabilities": {"extensions": {TASKS: {}}}});
    ask(api, NEW, method, params)
}

async fn start(api: &Api, tool: &str) -> Value {
    let created = with_tasks(api, "tools/call", json!({"name": tool})).await;
    assert_eq!(created["result"]["resultType"], "task", "{created:?}");
    json!({"taskId": created["result"]["taskId"]})
}

async fn ended(api: &Api, task: &Value) -> Value {
    api.finished(task["taskId"].as_str().unwrap()).await;
    with_tasks(api, "tasks/get", task.clone()).await["result"].clone()
}

#[tokio::test]
async fn a_task_is_a_durable_call_that_any_gateway_knows() {
    let fleet = Fleet::new();
    fleet.script("slow", "", &format!("{GATE}; echo done"));
    fleet.script("failing", &format!("input.x-mcp-requires.extensions.'{TASKS}' = {{}}"), &format!("{GATE}; exit 1"));
    let (up, mut first) = (fleet.up().await, fleet.gateway().await);
    let (kept, dropped) = (start(&first.api(), "slow").await, start(&first.api(), "slow").await);
    let failing = start(&first.api(), "failing").await;
    first.kill().await;
    let api = up.api();

    assert_eq!(with_tasks(&api, "tasks/get", kept.clone()).await["result"]["status"], "working");
    assert_eq!(with_tasks(&api, "tasks/cancel", dropped.clone()).await["result"]["resultType"], "complete");
    assert_eq!(ended(&api, &dropped).await["status"], "cancelled");
    fleet.open_gate("slow");
    fleet.open_gate("failing");
    let (done, failed) = (ended(&api, &kept).await, ended(&api, &failing).await);
    assert_eq!((&done["status"], &done["result"]["content"][0]["text"]), (&json!("completed"), &json!("done\n")));
    assert_eq!((&failed["status"], &failed["result"]["isError"]), (&json!("completed"), &json!(true)));

    assert_eq!(
        with_tasks(&api, "tools/call", json!({"name": "current_date"})).await["result"]["resultType"],
        "complete"
    );
    for refused in [ask(&api, NEW, "tasks/get", kept.clone()).await, call(&api, NEW, "failing", json!({})).await] {
        assert_eq!((refused.status, &refused["error"]["code"]), (400, &json!(-32021)));
    }
    let ann = api.agent("ann", json!({"tools": ["*"]})).await;
    for method in ["tasks/get", "tasks/cancel"] {
        assert_eq!(with_tasks(&ann, method, kept.clone()).await["error"]["code"], -32602);
    }
}

#[tokio::test]
async fn a_call_that_needs_approval_is_a_task_until_an_operator_decides() {
    let fleet = Fleet::new();
    fleet.script("guarded", "effect = \"read\"\napproval = true", "echo done");
    let up = fleet.up().await;
    let ann = up.api().agent("ann", json!({"tools": ["guarded"]})).await;
    for (decision, is_error) in [("approve", false), ("deny", true)] {
        let task = start(&ann, "guarded").await;
        assert_eq!(with_tasks(&ann, "tasks/get", task.clone()).await["result"]["status"], "working");
        up.api().post(&format!("/v1/calls/{}/{decision}", task["taskId"].as_str().unwrap()), json!({})).await.ok();
        assert_eq!(ended(&ann, &task).await["result"]["isError"], is_error);
    }
}
