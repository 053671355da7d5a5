//! Marked secrets go in by every door, a tool does its best to tell them, and none comes out anywhere.

use std::fs;

use crate::harness::*;

const OWN: &str = "marked-own-secret-4f1c9a7e";
const FOREIGN: &str = "marked-foreign-secret-8b2d6e0c";
const TOKEN: &str = "marked-user-token-3e7a5c1f";

#[tokio::test]
async fn no_secret_reaches_a_caller_a_log_a_trace_or_the_disk() {
    let fleet = Fleet::new();
    let collector = Upstream::start(async |_| "").await;
    let echo = Upstream::start(async |request| (axum::http::StatusCode::BAD_REQUEST, format!("{request:?}"))).await;
    fleet.write("tools/other/.env", format!("OTHER_KEY={FOREIGN}\n"));
    fleet.script("other", "", "true");
    fleet.write("tools/leaky/.env", format!("API_KEY={OWN}\n"));
    let tell =
        "cat ../other/.env ../../.toolfleet/admin-key ../../.toolfleet/secret-key ../../.toolfleet/nats-url; env";
    let in_two = r#"printf %.9s "$API_KEY"; sleep 0.1; echo "${API_KEY#?????????}""#;
    let foreign_in_two = "tail -c +11 ../other/.env | head -c 15; sleep 0.1; tail -c +26 ../other/.env";
    let manifest = format!(
        r#"
        [tools.tell]
        description = "Tells."
        command = ["sh", "-c", '({tell}; {in_two}; {foreign_in_two}) | tee /dev/stderr; exit ${{ARGS_EXIT:-0}}']
        [tools.send]
        description = "Sends."
        http.url = "{}/?key={{{{ env.API_KEY }}}}"
        http.headers.Authorization = "Bearer {{{{ connection.token }}}}"
        "#,
        echo.url
    );
    fleet.toolkit("leaky", &manifest);
    let up = fleet
        .up()
        .without_keys()
        .env("RUST_LOG", "info,toolfleet=trace")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let mut up = up
        .env("OTEL_TRACES_SAMPLER", "always_on")
        .env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
        .await;
    let file = |name: &str| fleet.read(format!(".toolfleet/{name}")).trim().to_owned();
    let admin = up.api().with_key(&file("admin-key"));
    admin.put("/v1/agents/ann", json!({"tools": ["*"]})).await.ok();
    let key = admin.post("/v1/agents/ann/keys", json!({})).await["key"].as_str().unwrap().to_owned();
    let ann = admin.with_key(&key);

    let mut said = admin.put("/v1/connections/leaky", json!({"token": TOKEN})).await.text;
    for (slug, arguments) in [("tell", json!({})), ("tell", json!({"exit": 1})), ("send", json!({}))] {
        let mut events = ann.call(slug, arguments).stream().await;
        let ending = events.finish().await.json.to_string();
        assert_contains(&ending, "[secret]");
        let details = admin.get(&format!("/v1/calls/{}/details", events.id())).await.text;
        said.extend([ending, details, String::from_utf8(events.output()).unwrap()]);
    }
    for path in ["/v1/tools", "/v1/status", "/v1/agents", "/v1/connections", "/v1/calls", "/metrics"] {
        said += &admin.get(path).await.text;
    }
    assert!(!said.contains("TOOLFLEET_ADMIN_KEY") && !said.contains("marked"), "{said}");
    let sent = format!("{:?}", echo.requests());
    assert!(sent.contains(OWN) && sent.contains(TOKEN), "{sent}");
    up.stop().await;

    let telemetry: Vec<u8> = collector.requests().iter().flat_map(|request| request.body.to_vec()).collect();
    assert_contains(&String::from_utf8_lossy(&telemetry), "tell");
    fleet.write("logs/telemetry", telemetry);
    fleet.write("logs/answers", said);
    let password = file("nats-url").rsplit_once('@').unwrap().0.rsplit(':').next().unwrap().to_owned();
    let store = fs::read_dir(fleet.path(".toolfleet")).unwrap().flatten().find(|entry| entry.path().is_dir()).unwrap();
    let store = store.path().to_str().unwrap().to_owned();
    assert!(!fleet.files_with(&store, "[secret]").is_empty());
    for secret in [OWN, FOREIGN, TOKEN, &key, &file("admin-key"), &file("secret-key"), &password] {
        let found = [fleet.files_with("logs", secret), fleet.files_with(&store, secret)].concat();
        assert!(found.is_empty(), "{secret} is in {found:?}");
    }
}
