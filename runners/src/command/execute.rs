//! Runs a program for one call.

use std::{collections::BTreeMap, io, path::PathBuf, process::ExitStatus, time::Duration};

use nix::errno::Errno;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use toolfleet_protocol::{Failure, FailureKind, Json};
use toolfleet_worker::{Context, Run};

use crate::{payload, process::Process, template::Scope, toolkit::Toolkit};

/// `EX_TEMPFAIL` of sysexits.h.
const TRY_AGAIN: i32 = 75;
/// Linux takes 128 KiB in one variable, its name included.
pub const VARIABLE_BYTES: usize = 127 << 10;
/// Leaves room under the 1 MiB that macOS takes for all variables and words together.
const ALL_VARIABLES_BYTES: usize = 512 << 10;
const STDERR_BYTES: usize = 4 << 10;
const READ_BYTES: usize = 64 << 10;
/// How long a silent pipe is awaited after the exit. Only a daemon that left the process group can hold it open.
const LINGER: Duration = Duration::from_millis(250);

/// A program, with its toolkit's folder and variables.
pub struct Program {
    path: PathBuf,
    dir: PathBuf,
    env: BTreeMap<String, String>,
}

impl Program {
    pub fn new(toolkit: &Toolkit, path: PathBuf) -> Self {
        Self { path, dir: toolkit.dir.clone(), env: toolkit.env.process().clone() }
    }

    /// The command for one call, with its arguments and context in variables.
    pub fn command(&self, arguments: &Json, context: &Context) -> Command {
        let mut command = Command::new(&self.path);
        command.current_dir(&self.dir).env_clear();
        let mut room = ALL_VARIABLES_BYTES;
        for (name, value) in payload::fields(arguments.as_raw()).unwrap_or_default() {
            let Some(value) = payload::plain(value) else { continue };
            let size = name.len() + value.len() + 16;
            if size <= VARIABLE_BYTES.min(room) && !value.contains('\0') {
                room -= size;
                command.env(argument_variable(&name), &*value);
            }
        }
        command.envs(&self.env);
        let fields = Scope::call_fields(context).filter(|(_, value)| !value.contains('\0'));
        command.envs(fields.map(|(name, value)| (format!("CALL_{}", name.to_uppercase()), value)));
        command.env("CALL_OPTIONS", context.options.as_str());
        command.envs(context.connection.as_ref().map(|connection| ("CONNECTION_TOKEN", connection.token.expose())));
        if let Some(trace) = &context.trace {
            command
                .env("TRACEPARENT", &trace.traceparent)
                .envs(trace.tracestate.as_ref().map(|state| ("TRACESTATE", state)));
        }
        command
    }
}

pub fn argument_variable(name: &str) -> String {
    let letters =
        name.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter.to_ascii_uppercase() } else { '_' });
    "ARGS_".chars().chain(letters).collect()
}

/// What a program that exited with success has written.
pub struct Printed {
    pub stdout: Vec<u8>,
    /// The last few lines.
    pub stderr: String,
}

/// Runs `command` with the arguments on its stdin, and streams its stdout.
pub async fn execute(mut command: Command, arguments: &Json, run: &Run) -> Result<Printed, Failure> {
    let mut process = Process::spawn(&mut command).map_err(not_started)?;
    let pipes = (process.stdin.take(), process.stdout.take(), process.stderr.take());
    let (Some(mut stdin), Some(mut stdout), Some(mut stderr)) = pipes else { unreachable!("all three are piped") };
    let exited = CancellationToken::new();

    let feed = async {
        // A program need not read its input.
        let mut line = bytes::Buf::chain(arguments.as_str().as_bytes(), &b"\n"[..]);
        exited.run_until_cancelled(stdin.write_all_buf(&mut line)).await;
        drop(stdin);
        Ok(())
    };
    let read_stdout = async {
        let (mut all, mut piece) = (Vec::new(), Vec::with_capacity(READ_BYTES));
        while read(&mut stdout, &mut piece, &exited).await? {
            payload::append(&mut all, &piece)?;
            run.write(&piece).await?;
            piece.clear();
        }
        Ok::<_, Failure>(all)
    };
    let read_stderr = async {
        let mut tail = Vec::with_capacity(STDERR_BYTES);
        while read(&mut stderr, &mut tail, &exited).await? {
            tail.drain(..tail.len().saturating_sub(2 * STDERR_BYTES));
            tail.reserve(READ_BYTES);
        }
        Ok(tail)
    };
    let wait = async {
        let status = process.wait().await?;
        exited.cancel();
        Ok(status)
    };
    let ((), stdout, stderr, status) = tokio::try_join!(feed, read_stdout, read_stderr, wait)?;

    if !status.success() {
        return Err(ended_badly(status, &stdout, &stderr));
    }
    Ok(Printed { stdout, stderr: end_of(&stderr) })
}

/// Appends what comes next. False at the end.
async fn read(pipe: &mut (impl AsyncRead + Unpin), into: &mut Vec<u8>, exited: &CancellationToken) -> io::Result<bool> {
    tokio::select! {
        biased;
        count = pipe.read_buf(into) => Ok(count? > 0),
        () = async { exited.cancelled().await; sleep(LINGER).await } => Ok(false),
    }
}

fn not_started(error: io::Error) -> Failure {
    let (kind, cause) = match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EAGAIN | Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::ETXTBSY) => {
            (FailureKind::Unreachable, error.to_string())
        }
        Some(Errno::ENOEXEC) => (FailureKind::Rejected, "the script needs a #! line".into()),
        Some(Errno::ENOENT) => {
            (FailureKind::Rejected, "the program or its #! interpreter is missing, or its lines end in CRLF".into())
        }
        _ => (FailureKind::Rejected, error.to_string()),
    };
    Failure::new(kind, format!("cannot start the command: {cause}"))
}

fn ended_badly(status: ExitStatus, stdout: &[u8], stderr: &[u8]) -> Failure {
    let (kind, how) = match status.code() {
        Some(TRY_AGAIN) => (FailureKind::Transient, format!("exited with code {TRY_AGAIN}")),
        Some(code) => (FailureKind::Failed, format!("exited with code {code}")),
        None => (FailureKind::Lost, format!("was ended by {status}")),
    };
    let said = end_of(if stderr.trim_ascii().is_empty() { stdout } else { stderr });
    Failure::new(kind, format!("the command {how}{}{said}", if said.is_empty() { "" } else { ": " }))
}

/// The last few lines. They start between words where they can, since half of a secret would not be masked.
fn end_of(output: &[u8]) -> String {
    let cut = output.len().saturating_sub(STDERR_BYTES);
    let word = output[cut..].trim_ascii_end().iter().position(u8::is_ascii_whitespace).filter(|_| cut > 0);
    String::from_utf8_lossy(&output[cut + word.unwrap_or(0)..]).trim().to_owned()
}
