//! Pulls calls and runs them; the library for Rust tools.
