//! Wire types and the state machine of a call.
