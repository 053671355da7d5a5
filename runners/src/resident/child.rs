//! A long-lived process that takes and gives lines.

use std::{fs, io, mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWriteExt},
    process::{ChildStdin, ChildStdout, Command},
    sync::{Notify, SetOnce},
    time::{interval, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use toolfleet_protocol::{Failure, FailureKind};

use super::{Line, Lines, Log, MESSAGE_BYTES, running::Running};
use crate::process::Process;

/// How long a process has to exit once its input is closed.
const FAREWELL: Duration = Duration::from_secs(1);
/// How long a silent pipe is awaited after the exit. Only a daemon that left the process group can hold it open.
const LINGER: Duration = Duration::from_millis(250);
const LOG_LINE_BYTES: usize = 1 << 20;
const REPORT_DROPPED_EVERY: Duration = Duration::from_secs(1);

pub struct Child {
    pub log: Log,
    pub running: Running,
    pid: Option<u32>,
    outbox: Mutex<Outbox>,
    filled: Notify,
    closed: CancellationToken,
    kill_reason: SetOnce<String>,
    ending: SetOnce<Ending>,
}

#[derive(Default)]
struct Outbox {
    unsent: Vec<u8>,
    /// Counts all bytes since the start.
    queued: u64,
}

struct Ending {
    how: String,
    /// The process never saw what was queued after this many bytes.
    read: u64,
}

impl Child {
    /// Starts `command`, and logs its stderr. It runs until [`Self::close`] or [`Self::kill`].
    pub fn spawn(command: &mut Command, log: Log) -> io::Result<(Arc<Self>, Lines<ChildStdout>)> {
        let mut process = Process::spawn(command)?;
        let pipes = (process.stdin.take(), process.stdout.take(), process.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else { unreachable!("all three are piped") };
        let (running, outbox, filled, closed, kill_reason, ending) = Default::default();
        let child = Arc::new(Self { log, running, pid: process.id(), outbox, filled, closed, kill_reason, ending });
        tokio::spawn(child.clone().attend(process, stdin, Lines::new(stderr, LOG_LINE_BYTES)));
        Ok((child, Lines::new(stdout, MESSAGE_BYTES)))
    }

    /// Queues the line that `write` makes, and gives its position for [`Self::failure_at`].
    pub fn send(&self, write: impl FnOnce(&mut Vec<u8>)) -> u64 {
        let mut outbox = self.outbox.lock();
        let (start, position) = (outbox.unsent.len(), outbox.queued);
        write(&mut outbox.unsent);
        outbox.unsent.push(b'\n');
        outbox.queued += (outbox.unsent.len() - start) as u64;
        if start == 0 {
            self.filled.notify_one();
        }
        position
    }

    /// The position that the next line will have.
    pub fn position(&self) -> u64 {
        self.outbox.lock().queued
    }

    /// How many bytes of memory the process occupies. Only Linux tells.
    pub fn memory(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid?)).ok()?;
        let kib: u64 = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
        Some(kib << 10)
    }

    /// The next line of stdout. `None` only once the process is gone.
    pub async fn receive(&self, lines: &mut Lines<ChildStdout>) -> Option<Line> {
        let line = tokio::select! {
            biased;
            line = lines.next() => line,
            () = async { self.ending.wait().await; sleep(LINGER).await } => None,
        };
        if line.is_some() {
            self.running.has_responded();
        } else if timeout(LINGER, self.ending.wait()).await.is_err() {
            self.close();
            self.ending.wait().await;
        }
        line
    }

    /// Closes the input, and kills the process if that does not end it.
    pub fn close(&self) {
        self.closed.cancel();
    }

    /// `reason` completes "was stopped because".
    pub fn kill(&self, reason: &str) {
        // The first reason stands.
        let _ = self.kill_reason.set(format!("was stopped because {reason}"));
    }

    pub fn is_running(&self) -> bool {
        !self.ending.initialized() && !self.kill_reason.initialized() && !self.closed.is_cancelled()
    }

    /// How the process ended, if it has.
    pub fn ending(&self) -> Option<String> {
        Some(format!("{} {}", self.log.name, self.ending.get()?.how))
    }

    /// Waits for the end, and gives what it means for the unanswered call that was queued at `position`.
    pub async fn failure_at(&self, position: u64) -> Failure {
        let (name, Ending { how, read }) = (&self.log.name, self.ending.wait().await);
        match position < *read {
            true => Failure::new(FailureKind::Lost, format!("{name} {how} during the call: see the worker's log")),
            false => Failure::new(FailureKind::Unreachable, format!("{name} {how} before it got the call")),
        }
    }

    async fn attend(
        self: Arc<Self>,
        mut process: Process,
        mut stdin: ChildStdin,
        mut stderr: Lines<impl AsyncRead + Unpin + Send + 'static>,
    ) {
        let this = self.clone();
        let mut logging = tokio::spawn(async move {
            let mut report = interval(REPORT_DROPPED_EVERY);
            loop {
                tokio::select! {
                    biased;
                    _ = report.tick() => this.log.report_dropped(),
                    line = stderr.next() => match line {
                        Some(line) => this.log.print(&line),
                        None => return,
                    },
                }
                // One read may hold thousands of lines.
                tokio::task::coop::consume_budget().await;
            }
        });
        let mut written = 0;
        let is_over = tokio::select! {
            biased;
            _ = self.kill_reason.wait() => true,
            _ = process.wait() => true,
            () = self.closed.cancelled() => false,
            () = self.feed(&mut stdin, &mut written) => true,
        };
        // A process that is asked to leave may still read all that it was sent.
        let stdin = is_over.then_some(stdin);
        if !is_over && timeout(FAREWELL, process.wait()).await.is_err() {
            self.kill("it had closed its pipes, or was no longer needed");
        }
        process.kill();
        let status = process.wait().await;
        let unread = stdin.and_then(|stdin| rustix::io::ioctl_fionread(&stdin).ok()).unwrap_or(0);
        self.running.blame(written - unread);
        if timeout(LINGER, &mut logging).await.is_err() {
            logging.abort();
        }
        self.log.report_dropped();
        let how = self.kill_reason.get().cloned().unwrap_or_else(|| match status {
            Ok(status) => {
                status.code().map_or(format!("was ended by {status}"), |code| format!("exited with code {code}"))
            }
            Err(error) => format!("was lost ({error})"),
        });
        let _ = self.ending.set(Ending { how, read: written - unread });
    }

    /// Writes all lines that are ready at once, until the pipe breaks.
    async fn feed(&self, stdin: &mut ChildStdin, written: &mut u64) {
        loop {
            self.filled.notified().await;
            let batch = mem::take(&mut self.outbox.lock().unsent);
            let mut rest = &batch[..];
            while !rest.is_empty() {
                let Ok(count @ 1..) = stdin.write_buf(&mut rest).await else { return };
                *written += count as u64;
            }
        }
    }
}
