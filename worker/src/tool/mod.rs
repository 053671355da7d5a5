//! What a tool is to a worker, whatever it is made of.

mod builtin;
mod deltas;
mod output;
mod records;
mod run;
mod scrub;
mod secret;
mod store;
mod typed;

use std::sync::Arc;

use async_trait::async_trait;
use toolfleet_protocol::{Definition, Failure, Json, Problem, Timestamp};

pub use builtin::builtin_tools;
pub use run::{Connection, Context, Run};
pub(crate) use scrub::KnownSecrets;
pub use scrub::Scrubber;
pub use secret::Secret;
pub use store::{Storage, Store};
pub use typed::RustTool;

#[async_trait]
pub trait Tool: Send + Sync + 'static {
    fn definition(&self) -> &Definition;

    /// Runs one attempt on arguments that fit the definition's schema.
    ///
    /// On a timeout or a cancellation the future is dropped, and must take its work with it.
    async fn run(&self, arguments: Json, run: Run) -> Result<Json, Failure>;

    /// The secrets that this tool holds, which are removed from all that it says.
    fn secrets(&self) -> &[Secret] {
        &[]
    }

    /// Whether each call starts a process, of which a worker runs fewer at once than it has slots.
    fn starts_a_process(&self) -> bool {
        false
    }

    /// A digest of the variables that the tool runs with. Results that were cached under another are not used.
    fn environment_digest(&self) -> &str {
        ""
    }

    /// The secret that goes with the OAuth client of the definition.
    fn oauth_client_secret(&self) -> Option<&Secret> {
        None
    }

    /// When the tool's source was last edited. It lets a deliberate return to an earlier version into the catalog.
    fn edited_at(&self) -> Option<Timestamp> {
        None
    }
}

/// All the tools of a worker at one moment, and those that failed to load.
#[derive(Clone, Default)]
pub struct Toolset {
    pub tools: Vec<Arc<dyn Tool>>,
    pub problems: Vec<Problem>,
}
