//! Authenticates, checks and submits calls, and streams them back.
