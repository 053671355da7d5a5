//! The tools folder and its kinds of tool, with their timeouts, rates and caches.

use std::time::Duration;

use axum::http::StatusCode;

use crate::harness::*;

#[tokio::test]
async fn an_edit_is_picked_up_while_a_running_call_ends_on_its_old_version() {
    let fleet = Fleet::new();
    let up = fleet.up().await;
    fleet.script("greet", "", &format!("printf old; {GATE}; printf ' still'"));
    up.api().knows("greet").await;
    let mut running = up.call("greet", json!({})).stream().await;
    running.until("chunk").await;

    fleet.script("greet", "effect = 'read'", "printf new");
    until("the edit", async || up.api().tool("greet").await.is_some_and(|tool| tool["effect"] == "read")).await;
    assert_eq!(up.call("greet", json!({})).await.data(), "new");
    fleet.open_gate("greet");
    assert_eq!(running.finish().await["data"], "old still");
}

#[tokio::test]
async fn a_broken_manifest_is_reported_keeps_its_last_version_and_harms_no_other() {
    let fleet = Fleet::new();
    fleet.script("good", "", "printf good");
    fleet.script("edited", "", "printf before");
    let mut up = fleet.up().await;
    assert_contains(fleet.toolfleet(["tools", "check"]).run().await.text(), "edited");

    fleet.toolkit("edited", "[tools.edited]\ndescription = 'Broken.'\ncommand = [oops\n");
    up.logged("edited/toolkit.toml:3").await;
    assert_eq!(up.call("edited", json!({})).await.data(), "before");
    assert_eq!(up.call("good", json!({})).await.data(), "good");
    assert_contains(fleet.toolfleet(["tools", "check"]).run().await.failure(), "edited/toolkit.toml:3");
    let reported = async || fleet.toolfleet(["status"]).run().await.text().contains("edited/toolkit.toml:3");
    until("the problem in the status", reported).await;
}

#[tokio::test]
async fn a_missing_program_or_secret_is_named() {
    let fleet = Fleet::new();
    let upstream = Upstream::start(async |_| "secret").await;
    fleet.tool("absent", "command = ['no-such-program']");
    fleet.tool("keyless", &format!("http.url = '{}'\nhttp.headers.Key = '{{{{ env.NO_SUCH_KEY }}}}'", upstream.url));
    let up = fleet.up().await;
    let checked = fleet.toolfleet(["tools", "check"]).run().await;
    for (slug, cause) in [("absent", "no-such-program"), ("keyless", "NO_SUCH_KEY")] {
        assert_contains(checked.failure(), cause);
        assert_eq!(up.call(slug, json!({})).await["successful"], false);
    }
    assert_eq!(upstream.count(), 0);
    assert_eq!(up.call("add_two_numbers", json!({"a": 1, "b": 2})).await.data()["sum"], 3);
}

#[tokio::test]
async fn an_http_tool_gets_its_secret_from_a_dotenv_file_as_windows_saves_it() {
    let fleet = Fleet::new();
    let upstream = Upstream::start(async |request| match request.uri.path() {
        "/v1/S%C3%A3o%20Paulo%2F" => Ok(axum::Json(json!({"sky": "clear"}))),
        _ => Err((StatusCode::NOT_FOUND, "no such city")),
    })
    .await;
    fleet.write(".env", "\u{feff}WEATHER_KEY=key-from-dotenv\r\n\r\n# A comment\r\nTOOLFLEET_TOOLS=kits\r\n");
    let manifest = "\u{feff}env = ['WEATHER_KEY']\r\n[tools.forecast]\r\ndescription = 'Weather.'\r\n\
        http.method = 'GET'\r\nhttp.url = 'URL/v1/{{ args.city }}'\r\nhttp.headers.Key = '{{ env.WEATHER_KEY }}'\r\n";
    fleet.write("kits/weather/toolkit.toml", manifest.replace("URL", &upstream.url));
    let up = fleet.up().await;
    assert_eq!(up.call("forecast", json!({"city": "São Paulo/"})).await.data(), &json!({"sky": "clear"}));
    assert_eq!(upstream.requests()[0].header("Key"), "key-from-dotenv");
    assert_contains(up.call("forecast", json!({"city": "Atlantis"})).await.error(200, "tool_failed"), "no such city");
}

#[tokio::test]
async fn a_timeout_ends_the_whole_process_tree() {
    let fleet = Fleet::new();
    fleet.script("tree", "timeout = '1s'", "trap '' TERM; (sleep 600 & sleep 600) & sleep 600");
    let up = fleet.up().await;
    let answer = up.call("tree", json!({})).await;
    answer.error(200, "timeout");
    assert_eq!((&answer["attempts"], &answer["error"]["retryable"]), (&json!(1), &json!(false)));
    until("the tree to end", async || fleet.processes().iter().all(|process| process.name() != "sleep")).await;
}

#[tokio::test]
async fn a_rate_spaces_runs_and_the_cache_saves_them() {
    let fleet = Fleet::new();
    let upstream = Upstream::start(async |request| request.index.to_string()).await;
    let url = format!("http.method = 'GET'\nhttp.url = '{}/{{{{ args.n }}}}'", upstream.url);
    fleet.tool("search", &format!("effect = 'read'\nrate = '5/s'\ncache = '10m'\n{url}"));
    let up = fleet.up().await;
    let api = up.api();
    let round = || futures::future::join_all((0..6).map(|n| api.call("search", json!({ "n": n })).into_future()));

    let start = std::time::Instant::now();
    let first = round().await;
    assert!(upstream.requests()[5].at - start >= Duration::from_millis(950));
    for (first, again) in first.iter().zip(round().await) {
        assert_eq!((again.data(), &first["cached"], &again["cached"]), (first.data(), &json!(false), &json!(true)));
    }
    assert_eq!(upstream.count(), 6);
}
