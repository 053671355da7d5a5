//! Logging, and every span name.

mod logs;
pub mod spans;

pub use logs::{LogFormat, init};
