//! The version of nats-server: one that everything names, and none that is older.

use std::process::Command;

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;
use toolfleet_bus::SERVER_VERSION;

use crate::harness::*;

const TOO_OLD: &str = "nats-server 2.14.2 is too old";

/// Passes connections on `port` to a real server, which then says that it is of `version` and in a cluster, if named.
async fn pose(nats: &Nats, port: u16, version: &'static str, cluster: Option<&'static str>) -> AbortOnDropHandle<()> {
    let (listener, real) = (TcpListener::bind(("127.0.0.1", port)).await.unwrap(), nats.port);
    let pass = async move |mut near: TcpStream| {
        let mut far = TcpStream::connect(("127.0.0.1", real)).await?;
        let ((mut from_near, mut to_near), (from_far, mut to_far)) = (near.split(), far.split());
        let back = async {
            let (mut from_far, mut line) = (BufReader::new(from_far), Vec::new());
            while from_far.read_until(b'\n', &mut line).await? > 0 {
                if let Some(mut info) =
                    line.strip_prefix(b"INFO ").and_then(|it| serde_json::from_slice::<Value>(it).ok())
                {
                    (info["version"], info["cluster"]) = (json!(version), json!(cluster));
                    line = format!("INFO {info}\r\n").into_bytes();
                }
                to_near.write_all(&std::mem::take(&mut line)).await?;
            }
            Ok(0)
        };
        tokio::select! { ended = back => ended, ended = tokio::io::copy(&mut from_near, &mut to_far) => ended }
    };
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            let near = listener.accept().await.unwrap().0;
            connections.spawn(async move { pass(near).await });
        }
    }))
}

fn url(port: u16) -> String {
    format!("nats://127.0.0.1:{port}")
}

#[test]
fn tests_and_deployments_use_the_named_version() {
    let said = Command::new(nats_server()).arg("--version").output().unwrap().stdout;
    assert_eq!(String::from_utf8(said).unwrap().trim(), format!("nats-server: v{SERVER_VERSION}"));
    for file in [include_str!("../deploy/compose/compose.yaml"), include_str!("../deploy/helm/toolfleet/values.yaml")] {
        let tags: Vec<_> = file.lines().filter_map(|line| line.trim().strip_prefix("image: nats:")).collect();
        assert_eq!(tags, [format!("{SERVER_VERSION}-alpine")]);
    }
}

#[tokio::test]
async fn an_older_server_is_refused_at_the_start() {
    let fleet = Fleet::new();
    let nats = fleet.nats().await;
    for cluster in [None, Some("old")] {
        let port = free_port();
        let _old = pose(&nats, port, "2.14.2", cluster).await;
        let refusals = [fleet.gateway(), fleet.worker()].map(|launch| launch.env("TOOLFLEET_NATS", url(port)).run());
        for refused in futures::future::join_all(refusals).await {
            assert_contains(refused.failure(), TOO_OLD);
        }
    }
    assert_eq!(nats.monitor("/jsz").await["streams"], 0);
}

#[tokio::test]
async fn an_older_server_that_is_met_later_is_left_for_another() {
    let fleet = Fleet::new();
    fleet.script("send", "", "echo >> .runs");
    let (nats, direct) = (fleet.nats().await, fleet.gateway().await);
    let ports = [free_port(), free_port()];
    let new = pose(&nats, ports[0], SERVER_VERSION, Some("mixed")).await;
    let urls = ports.map(url).join(",");
    let gateway = fleet.gateway().env("TOOLFLEET_NATS", &urls).await;
    let mut worker = fleet.worker().env("TOOLFLEET_NATS", &urls).await;
    direct.api().knows("send").await;

    let _old = pose(&nats, ports[1], "2.14.2", Some("mixed")).await;
    drop(new);
    worker.logged(TOO_OLD).await;
    let id = direct.call("send", json!({})).detach().await;
    until("the gateway to say why", async || gateway.get("/readyz").await.text.contains(TOO_OLD)).await;
    // An open connection to the old server would take the call within this time.
    direct.call("send", json!({})).field("deadline", "2s").await.error(200, "timeout");
    assert_eq!(fleet.read("tools/send/.runs"), "");

    let _new = pose(&nats, ports[0], SERVER_VERSION, Some("mixed")).await;
    direct.api().finished(&id).await.data();
    until("a ready gateway", async || gateway.get("/readyz").await.status == 200).await;
}
