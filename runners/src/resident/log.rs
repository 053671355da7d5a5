//! Passes what a process prints to the worker's log, without its secrets.

use std::collections::VecDeque;

use indexmap::IndexSet;
use parking_lot::Mutex;
use toolfleet_worker::{Context, Scrubber, Secret};

use super::Line;

const LINE_CHARACTERS: usize = 2000;
const KEPT_LINES: usize = 12;
/// How many users' tokens are remembered. Code may print one long after its call.
const KEPT_TOKENS: usize = 4096;

pub struct Log {
    /// What the process is, such as "the Node host of `weather`".
    pub name: String,
    secrets: Vec<Secret>,
    tokens: Mutex<IndexSet<Secret>>,
    /// Made again after a new token.
    scrubber: Mutex<Option<Scrubber>>,
    last_lines: Mutex<VecDeque<String>>,
}

impl Log {
    pub fn new(name: String, secrets: Vec<Secret>) -> Self {
        let (tokens, scrubber, last_lines) = Default::default();
        Self { name, secrets, tokens, scrubber, last_lines }
    }

    /// Call this before the process is told of a call.
    pub fn hide_token_of(&self, context: &Context) {
        let Some(connection) = &context.connection else { return };
        let mut tokens = self.tokens.lock();
        if tokens.insert(connection.token.clone()) {
            *self.scrubber.lock() = None;
        }
        if tokens.len() > KEPT_TOKENS {
            tokens.shift_remove_index(0);
        }
    }

    pub fn print(&self, line: &Line) {
        let text = match line {
            Line::Whole(line) if line.trim_ascii().is_empty() => return,
            Line::Whole(line) => self.scrub(String::from_utf8_lossy(line.trim_ascii_end()).into_owned()),
            // Its start could end in half of a secret.
            Line::TooLong(_) => "(a line too long to show)".into(),
        };
        let text: String = text.chars().take(LINE_CHARACTERS).collect();
        tracing::info!(from = self.name, "{text}");
        let mut last_lines = self.last_lines.lock();
        if last_lines.len() == KEPT_LINES {
            last_lines.pop_front();
        }
        last_lines.push_back(text);
    }

    /// `message` and the last lines. Only for a process that has run no call: they could tell of another user's.
    pub fn with_last_lines(&self, message: &str) -> String {
        match self.last_lines.lock().make_contiguous() {
            [] => message.into(),
            lines => format!("{message}: {}", lines.join("\n")),
        }
    }

    fn scrub(&self, text: String) -> String {
        let tokens = self.tokens.lock();
        self.scrubber.lock().get_or_insert_with(|| Scrubber::new(self.secrets.iter().chain(&*tokens))).text(text)
    }
}
