//! Watching what NATS stores, and removing a tenant's part of it.

mod erase;
mod survey;
mod surveyor;

pub use survey::Survey;
pub(crate) use surveyor::Surveyor;
