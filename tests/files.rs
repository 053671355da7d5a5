//! Files: into tools, out of them, and never to anybody else.

use base64::prelude::*;

use crate::harness::*;

async fn upload(api: &Api, query: &str, bytes: impl Into<reqwest::Body>) -> Answer {
    api.request(reqwest::Method::POST, &format!("/v1/files?{query}")).body(bytes).await
}

fn path_of(file: &Value) -> String {
    format!("/v1/files/{}", file["id"].as_str().unwrap())
}

#[tokio::test]
async fn a_file_goes_through_a_command_and_comes_back_exactly() {
    let fleet = Fleet::new();
    let copy = r#"echo "$ARGS_FILE" > .path; printf '{"copy": {"$file": {"name": "é x.bin", "base64": "%s"}}}' "$(base64 -w0 "$ARGS_FILE")""#;
    fleet.script("copy", "output = 'json'", copy);
    let up = fleet.up().await;
    let ann = up.api().agent("ann", json!({"tools": ["*"]})).await;
    for size in [0, 5, 1_200_000] {
        let bytes: Vec<u8> = (0..size).map(|at: u32| (64 + at * 7 + at / 999) as u8).collect();
        let file = upload(&ann, "name=in.bin", bytes.clone()).await;
        let call = ann.call("copy", json!({"file": file.ok()["uri"]})).await;
        let response = ann.get(&path_of(&call.data()["copy"])).send().await.unwrap();
        assert_eq!(response.headers()["content-disposition"], "attachment; filename*=UTF-8''%C3%A9%20x.bin");
        assert!(response.bytes().await.unwrap() == bytes);
        let path = fleet.read("tools/copy/.path");
        assert!(path.ends_with("/in.bin\n") && !std::path::Path::new(path.trim()).parent().unwrap().exists(), "{path}");
    }
}

#[tokio::test]
async fn a_file_takes_the_form_that_is_asked_for_and_must_fit_the_schema() {
    let fleet = Fleet::new();
    let upstream = Upstream::start(async |request| axum::Json(request.json())).await;
    let input = "input.properties.short = { type = 'string', maxLength = 60 }";
    fleet.tool(
        "post",
        &format!("{input}\nhttp.method = 'POST'\nhttp.url = '{}'\nhttp.json = '{{{{ args }}}}'", upstream.url),
    );
    let up = fleet.up().await;
    let text = "[1] ".repeat(20);
    let file = upload(&up.api(), "name=a.json", text.clone()).await;
    let (uri, base64) = (file["uri"].as_str().unwrap(), BASE64_STANDARD.encode(&text));
    let forms = ["", "#text", "#base64", "#data-url"].map(|form| format!("{uri}{form}"));
    let object = json!({"name": "a.json", "media_type": "application/json", "base64": base64});
    let expected = json!({"all": [object, text, base64, format!("data:application/json;base64,{base64}")]});
    assert_eq!(up.call("post", json!({"all": forms})).await.data(), &expected);
    up.call("post", json!({"short": forms[1]})).await.error(200, "invalid_arguments");
    up.call("post", json!({"any": format!("{uri}#path")})).await.error(200, "invalid_arguments");
    up.call("post", json!({"any": format!("{uri}#pdf")})).await.error(422, "invalid_arguments");
    assert_eq!(upstream.count(), 1);
}

#[tokio::test]
async fn a_file_stays_with_its_agent_and_user_and_leaves_nothing_behind() {
    let fleet = Fleet::new();
    fleet.script("read", "effect = 'read'\ncache = '1h'", r#"wc -c < "$ARGS_FILE""#);
    let (nats, gateway) = (fleet.nats().await, fleet.gateway().await);
    let (_worker, admin) = (fleet.worker().await, gateway.api());
    let app = admin.agent("app", json!({"tenant": "acme", "tools": ["*"]})).await;
    let file = upload(&app, "user_id=ann", "hers").await;
    let read = |api: &Api, user: &str| api.call("read", json!({"file": file["uri"]})).field("user_id", user);
    assert_eq!(read(&app, "ann").await.data(), "4\n");
    read(&app, "bob").await.error(422, "invalid_arguments");

    let bob = app.with_key_of(&admin.post("/v1/agents/app/keys", json!({"user_id": "bob"})).await);
    let colleague = admin.agent("colleague", json!({"tenant": "acme", "tools": ["*"]})).await;
    read(&colleague, "ann").await.error(422, "invalid_arguments");
    read(&admin, "ann").await.error(422, "invalid_arguments");
    for stranger in [&bob, &colleague] {
        stranger.get(&path_of(&file.json)).await.error(404, "not_found");
        assert_eq!(stranger.get("/v1/files").await["files"], json!([]));
    }
    for query in ["name=../a", "name=", "name=a%0Ab", "expires_in=8d", "user_id=", "nme=a"] {
        upload(&app, query, "x").await.error(400, "invalid_request");
    }
    upload(&app, "", vec![0; (32 << 20) + 1]).await.error(413, "too_large");
    assert_eq!(app.get("/v1/files").await["files"], json!([file.json]));

    app.delete(&path_of(&file.json)).await.ok();
    read(&app, "ann").await.error(422, "invalid_arguments");
    upload(&app, "expires_in=500ms", "brief").await.ok();
    upload(&colleague, "", "of a deleted agent").await.ok();
    admin.delete("/v1/agents/colleague").await.ok();
    until("no files", async || !nats.contents().await.iter().any(|line| line.starts_with("TF_FILES"))).await;
}

#[tokio::test]
async fn calls_that_take_or_make_files_are_not_cached() {
    let fleet = Fleet::new();
    let cached = "effect = 'read'\ncache = '1h'";
    fleet.script("take", cached, "echo >> .runs");
    let make = r#"echo >> .runs; echo '{"made": {"$file": {"name": "a.txt", "base64": "AAAA"}}}'"#;
    fleet.script("make", &format!("{cached}\noutput = 'json'"), make);
    let up = fleet.up().await;
    let file = upload(&up.api(), "", "text").await;
    for (slug, arguments, runs) in
        [("take", json!({"file": file.ok()["uri"]}), 2), ("make", json!({}), 2), ("take", json!({"file": "none"}), 1)]
    {
        fleet.write(format!("tools/{slug}/.runs"), "");
        for _ in 0..2 {
            up.call(slug, arguments.clone()).await.data();
        }
        assert_eq!(fleet.read(format!("tools/{slug}/.runs")).len(), runs, "{slug} with {arguments}");
    }
}

#[tokio::test]
async fn a_file_that_a_tool_makes_while_nats_is_away_is_kept() {
    let fleet = Fleet::new();
    let made = r#"{"receipt": {"$file": {"name": "receipt.txt", "text": "paid"}}}"#;
    fleet.script("pay", "output = 'json'", &format!("echo $$ >> .runs; {GATE}; echo '{made}'"));
    let mut nats = fleet.nats().await;
    let (mut worker, gateway) = (fleet.worker().await, fleet.gateway().await);
    let id = gateway.call("pay", json!({})).detach().await;
    let script = Pid(eventually("the run", async || fleet.read("tools/pay/.runs").trim().parse().ok()).await);

    nats.kill().await;
    worker.logged("lost the connection to NATS").await;
    fleet.open_gate("pay");
    until("the script to end", async || script.name().is_empty()).await;
    nats.restart().await;
    let call = gateway.api().finished(&id).await;
    let file = &call.data()["receipt"];
    assert_eq!(gateway.get(&path_of(file)).await.text, "paid");
    assert_eq!((&call["attempts"], &gateway.get("/v1/files").await["files"]), (&json!(1), &json!([file])));
}

#[tokio::test]
async fn a_write_whose_file_cannot_be_stored_is_said_to_have_run() {
    let fleet = Fleet::new();
    fleet.script("pay", "output = 'json'", r#"echo '{"$file": {"name": "../receipt", "text": "paid"}}'"#);
    let up = fleet.up().await;
    let call = up.call("pay", json!({})).await;
    assert_contains(call.error(200, "tool_failed"), "whatever it did has taken effect");
    assert_eq!(call["error"]["retryable"], false);
}
