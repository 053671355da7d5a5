//! Authenticates, checks and submits calls, and streams them back. Its fronts are thin layers on one [`Service`].
//!
//! A gateway never runs a tool, and keeps nothing that a restart would lose.

mod connection;
mod mcp;
mod providers;
mod rest;
mod server;
pub mod service;

pub use rest::openapi;
pub use server::{Gateway, Settings};
pub use service::Service;
pub use toolfleet_bus::StorageLimits;
