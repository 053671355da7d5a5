//! What script hosts and MCP servers have in common: they outlive a call, and are started again when needed.

mod child;
mod context;
mod keeper;
mod lines;
mod log;
mod pool;
mod running;
mod suspects;
#[cfg(test)]
pub mod testing;

pub use child::Child;
pub use context::CallContext;
pub use keeper::{Keeper, Resident};
pub use lines::{Line, Lines};
pub use log::Log;
pub use pool::{Lease, Pool};
pub use running::ToolName;

/// The longest message that is read: a result of the largest size, with room for JSON's escapes or base64.
pub const MESSAGE_BYTES: usize = 2 * toolfleet_protocol::bounds::RESULT_BYTES + (1 << 20);
