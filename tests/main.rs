//! End-to-end tests on real processes: one module per topic, in one binary so that it is linked once.

mod harness;

mod agents;
mod arguments;
mod cache;
mod cancelling;
mod clients;
mod commands;
mod connections;
mod console;
mod deploys;
mod examples;
mod faults;
mod fsync;
mod http;
mod imports;
mod keys;
mod leases;
mod limits;
mod mcp;
mod outages;
mod providers;
mod retries;
mod scaling;
mod secrets;
mod sizes;
mod storage;
mod streaming;
mod telemetry;
mod tenants;
mod toolkits;
mod tools;
mod turns;
mod up;
mod workers;
