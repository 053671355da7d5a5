//! Writes the log on a thread of its own, so that a stalled reader of stderr never holds up a server.

use std::{
    io::{self, Write},
    mem,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

/// Lines are dropped while this much is unwritten.
const MOST_BYTES: usize = 4 << 20;
/// How long a stalled reader may hold up an exit.
const FLUSH_TIME: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(10);

static QUEUE: Mutex<Queue> = Mutex::new(Queue { bytes: Vec::new(), dropped: 0, is_writing: false });
static FILLED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();

struct Queue {
    bytes: Vec<u8>,
    dropped: u64,
    is_writing: bool,
}

/// Takes one whole line with each write.
pub struct Queued;

impl Write for Queued {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = QUEUE.lock();
        if queue.bytes.len() < MOST_BYTES {
            queue.bytes.extend_from_slice(line);
            FILLED.notify_one();
        } else {
            queue.dropped += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts the thread. Panics are queued too, since printing one would wait for the reader.
pub fn start() {
    std::thread::spawn(write_for_ever);
    std::panic::set_hook(Box::new(|panic| {
        let trace = std::backtrace::Backtrace::capture();
        let is_traced = trace.status() == std::backtrace::BacktraceStatus::Captured;
        let trace = if is_traced { trace.to_string() } else { String::new() };
        let _ = Queued.write(format!("{panic}\n{trace}").as_bytes());
        // It may end the process.
        if std::thread::current().name() == Some("main") {
            flush_within(RETRY * 5);
        }
    }));
}

/// Waits, briefly, until all is written.
pub fn flush() {
    flush_within(FLUSH_TIME);
}

fn flush_within(time: Duration) {
    EMPTIED.wait_while_for(&mut QUEUE.lock(), |queue| queue.is_writing || !queue.bytes.is_empty(), time);
}

fn write_for_ever() {
    loop {
        let (bytes, dropped) = {
            let mut queue = QUEUE.lock();
            queue.is_writing = false;
            EMPTIED.notify_all();
            FILLED.wait_while(&mut queue, |queue| queue.bytes.is_empty());
            queue.is_writing = true;
            (mem::take(&mut queue.bytes), mem::take(&mut queue.dropped))
        };
        if dropped > 0 {
            tracing::warn!("dropped {dropped} lines of the log, since stderr was not being read");
        }
        write(&bytes);
    }
}

/// A line at a time, since a pipe mixes larger writes with those of other processes.
fn write(lines: &[u8]) {
    for mut rest in lines.split_inclusive(|byte| *byte == b'\n') {
        while !rest.is_empty() {
            match io::stderr().write(rest) {
                Ok(count @ 1..) => rest = &rest[count..],
                // A parent may have made the pipe non-blocking.
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                    std::thread::sleep(RETRY);
                }
                _ => return,
            }
        }
    }
}
