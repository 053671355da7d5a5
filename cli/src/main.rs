//! The `toolfleet` binary.

fn main() {}
