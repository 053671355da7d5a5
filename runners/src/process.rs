//! Child processes that never outlive their owner.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Write},
    ops::{Deref, DerefMut},
    os::unix::process::CommandExt,
    process::{ExitStatus, Stdio},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, getpgid, getpgrp},
};
use parking_lot::Mutex;
use tokio::process::{Child, Command};

/// A child in a process group of its own, with its three standard streams piped.
///
/// It is killed with all that it started when it exits, when this is dropped, and when the worker dies.
pub struct Process {
    child: Child,
    /// `None` once killed.
    group: Option<Pid>,
}

impl Process {
    /// Give `command` a full path and no `pre_exec`. Otherwise it is started by `fork`, which is slow in a large worker.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        WATCHDOG.lock().start()?;
        let child =
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let group = Pid::from_raw(child.id().expect("not yet waited for").cast_signed());
        WATCHDOG.lock().guard(group);
        Ok(Self { child, group: Some(group) })
    }

    /// Waits for the child to exit, then kills what it left behind. Safe to cancel.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.child.wait().await?;
        self.kill();
        Ok(status)
    }

    /// Kills the child and all that it started.
    pub fn kill(&mut self) {
        let Some(group) = self.group.take() else { return };
        let mut groups = BTreeSet::from([group]);
        if self.child.id().is_some() {
            add_groups_below(group, &mut groups);
        }
        for group in groups.into_iter().filter(|group| *group != getpgrp()) {
            // An error means that the group is empty already.
            let _ = killpg(group, Signal::SIGKILL);
        }
        WATCHDOG.lock().release(group);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Deref for Process {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.child
    }
}

impl DerefMut for Process {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.child
    }
}

/// Finds the descendants that moved to a group of their own, as `timeout` and `setsid` do. Only Linux lists them.
fn add_groups_below(parent: Pid, groups: &mut BTreeSet<Pid>) {
    for thread in fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
        let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        for child in children.split_whitespace().filter_map(|id| id.parse().ok()).map(Pid::from_raw) {
            groups.extend(getpgid(Some(child)));
            add_groups_below(child, groups);
        }
    }
}

static WATCHDOG: Mutex<Watchdog> = Mutex::new(Watchdog { shell: None, groups: BTreeSet::new() });

/// A shell that is told of every live group, and kills them when its input closes because the worker has died.
///
/// The kernel's parent-death signal would need a `fork` per child, and would not reach grandchildren.
struct Watchdog {
    shell: Option<std::process::Child>,
    groups: BTreeSet<Pid>,
}

impl Watchdog {
    fn start(&mut self) -> io::Result<()> {
        if self.shell.as_mut().is_some_and(|shell| matches!(shell.try_wait(), Ok(None))) {
            return Ok(());
        }
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", include_str!("watchdog.sh"), "toolfleet-watchdog"]).env_clear().current_dir("/");
        self.shell =
            Some(shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        self.groups.clone().into_iter().for_each(|group| self.tell('+', group));
        Ok(())
    }

    fn guard(&mut self, group: Pid) {
        self.groups.insert(group);
        self.tell('+', group);
    }

    fn release(&mut self, group: Pid) {
        self.groups.remove(&group);
        self.tell('-', group);
    }

    fn tell(&mut self, sign: char, group: Pid) {
        if let Some(input) = self.shell.as_mut().and_then(|shell| shell.stdin.as_mut()) {
            // A shell that has died is replaced at the next spawn.
            let _ = input.write_all(format!("{sign} {group}\n").as_bytes());
        }
    }
}
