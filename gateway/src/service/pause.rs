//! Pausing and resuming a tool, for all tenants. Workers hold its calls back; running ones go on to their end.

use toolfleet_protocol::{CallError, Code, Pause, Timestamp, bounds};

use super::{Caller, Service};

impl Service {
    /// Pausing a paused tool changes only the reason.
    pub async fn pause(&self, caller: &Caller, slug: &str, reason: Option<String>) -> Result<Pause, CallError> {
        caller.require_full_operator()?;
        let tool = self.tool(caller, slug).await?;
        let reason = reason.map(|reason| reason.trim().to_owned()).filter(|reason| !reason.is_empty());
        let checked = reason.iter().try_for_each(|reason| bounds::check_label("`reason`", reason));
        checked.map_err(|why| CallError::new(Code::InvalidRequest, why))?;
        let pause = Pause { since: self.pauses.get(slug).map_or_else(Timestamp::now, |pause| pause.since), reason };
        self.bus.pauses().put(&tool.definition.slug, &pause, None).await?;
        self.pauses.refresh().await?;
        Ok(pause)
    }

    pub async fn resume(&self, caller: &Caller, slug: &str) -> Result<(), CallError> {
        caller.require_full_operator()?;
        self.bus.pauses().delete(&self.tool(caller, slug).await?.definition.slug).await?;
        Ok(self.pauses.refresh().await?)
    }
}
