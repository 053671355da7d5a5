//! The queue, call logs and shared state, on NATS.
