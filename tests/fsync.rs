//! Traces the system calls of a default `up`, to see that nothing is promised before it is on disk.

use std::fs;

use futures::{StreamExt, stream};

use crate::harness::*;

/// One system call, with its times in seconds.
struct Traced {
    began: f64,
    ended: f64,
    text: String,
}

impl Traced {
    /// Reads a line such as `1700000000.000100 fsync(7</path>) = 0 <0.000200>`.
    fn parse(line: &str) -> Option<Self> {
        let (began, rest) = line.split_once(' ')?;
        let (text, took) = rest.strip_suffix('>')?.rsplit_once(" <")?;
        let began = began.parse().ok()?;
        Some(Self { began, ended: began + took.parse::<f64>().ok()?, text: text.into() })
    }

    fn has(&self, parts: &[&str]) -> bool {
        parts.iter().all(|part| self.text.contains(part))
    }
}

/// When the entry at `place` of a call's log was on disk: the end of the next sync of the file that its page went to.
fn synced_at(trace: &[Traced], id: &str, place: usize) -> f64 {
    // Each entry names its call once, and the rest is encrypted.
    let pages = trace.iter().filter(|call| call.has(&["pwrite64(", "/streams/TF_JOURNAL_", "/msgs/"]));
    let write = pages.flat_map(|page| page.text.matches(id).map(move |_| page)).nth(place).expect("it was written");
    let file = write.text.split(['<', '>']).nth(1).unwrap();
    let sync = trace.iter().find(|call| call.began >= write.ended && call.has(&["sync(", file, ") = 0"]));
    sync.expect("it was synced").ended
}

async fn traced_up(fleet: &Fleet) -> Node {
    let calls = "trace=pwrite64,fsync,fdatasync,write,writev,sendto,execve";
    let options = ["-ff", "--seccomp-bpf", "-ttt", "-T", "-y", "-s", "100000", "-e", calls, "-o", "trace"];
    fleet.program("strace").args(options).args([TOOLFLEET, "up"]).await
}

/// Stops `up`, and gives all that it and its children did, in order.
async fn trace_of(fleet: &Fleet, mut traced: Node) -> Vec<Traced> {
    let ups = fleet.processes().into_iter().filter(|process| process.name() == "toolfleet");
    ups.for_each(|up| up.signal(Signal::SIGTERM));
    traced.exited().await;
    let files = fs::read_dir(fleet.path("")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let lines: String = files.filter(|name| name.starts_with("trace.")).map(|name| fleet.read(name)).collect();
    let mut trace: Vec<_> = lines.lines().filter_map(Traced::parse).collect();
    trace.sort_by(|one, other| one.began.total_cmp(&other.began));
    trace
}

#[tokio::test]
async fn a_durable_call_is_synced_before_it_is_acknowledged_started_or_answered() {
    let fleet = Fleet::new();
    fleet.tool("send", "command = ['true', 'the-tool-runs']");
    let traced = traced_up(&fleet).await;
    let id = traced.call("send", json!({})).detach().await;
    traced.api().finished(&id).await.data();

    let trace = trace_of(&fleet, traced).await;
    let steps: [(&str, &[&str]); 3] = [
        ("the 202", &["HTTP/1.1 202"]),
        ("the tool's start", &["execve(", "the-tool-runs"]),
        ("the answer", &["HTTP/1.1 200", &id, "finished"]),
    ];
    for (place, (name, promise)) in steps.into_iter().enumerate() {
        let lead = trace.iter().find(|call| call.has(promise)).expect(name).began - synced_at(&trace, &id, place);
        eprintln!("{name} came {:.3} ms after its fsync", lead * 1000.0);
        assert!(lead > 0.0, "{name} came before its fsync");
    }
}

#[tokio::test]
async fn calls_that_share_an_fsync_are_answered_after_it() {
    let fleet = Fleet::new();
    let traced = traced_up(&fleet).await;
    let call = async |_| {
        let call = traced.call("add_two_numbers", json!({"a": 1, "b": 2}));
        call.header("Prefer", "respond-async, wait=60").await.id().to_owned()
    };
    let ids: Vec<_> = stream::iter(0..200).map(call).buffer_unordered(50).collect().await;

    let trace = trace_of(&fleet, traced).await;
    let pages = || trace.iter().filter(|call| call.has(&["pwrite64(", "/streams/TF_JOURNAL_"]));
    assert!(pages().any(|page| ids.iter().filter(|id| page.has(&[id])).count() > 1), "no calls shared a page");
    for id in &ids {
        let answer = trace.iter().find(|call| call.has(&["HTTP/1.1 200", id])).expect("it was answered");
        let last = pages().map(|page| page.text.matches(id).count()).sum::<usize>() - 1;
        assert!(last > 0 && answer.began > synced_at(&trace, id, last), "{id} was answered before its fsync");
    }
}
