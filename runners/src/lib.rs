//! Turns a tools folder into tools.
