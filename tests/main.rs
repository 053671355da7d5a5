//! End-to-end tests on real processes: one module per topic, in one binary so that it is linked once.

mod harness;

mod agents;
mod arguments;
mod cache;
mod commands;
mod connections;
mod http;
mod imports;
mod keys;
mod limits;
mod scaling;
mod secrets;
mod sizes;
mod streaming;
mod telemetry;
mod tenants;
mod toolkits;
mod tools;
mod up;
mod workers;
