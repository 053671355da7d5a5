//! Pulls calls, applies limits and the cache, and runs them through the [`Tool`] trait.
//!
//! This is also the library for tools written in Rust: start at [`RustTool`].

mod tool;

pub use async_trait::async_trait;
pub use tool::{Connection, Context, Run, RustTool, Secret, Tool, Toolset, builtin_tools};
pub use toolfleet_protocol::{Definition, Effect, Failure, FailureKind, Json, Progress};
