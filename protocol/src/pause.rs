//! An operator's pause of a tool.

use serde::{Deserialize, Serialize};

use crate::{Timestamp, WaitReason, Waiting};

/// While a tool is paused its calls are accepted, and none starts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Pause {
    pub since: Timestamp,
    /// What the operator wants callers to know.
    pub reason: Option<String>,
}

impl Pause {
    pub fn waiting(&self) -> Waiting {
        let why = self.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        Waiting { reason: WaitReason::Paused, message: format!("an operator has paused this tool{why}"), until: None }
    }
}
