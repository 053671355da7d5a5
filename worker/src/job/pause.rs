//! Holding a call back while an operator has its tool paused.

use toolfleet_protocol::WaitReason;

use super::{Exit, Job};

impl Job<'_> {
    /// Whether the call may have to wait. Its gateway can know of a pause before this worker does.
    pub(super) fn may_be_paused(&self) -> bool {
        self.is_paused() || self.was_told_of_pause()
    }

    pub(super) fn is_paused(&self) -> bool {
        self.core.pauses.rows().contains_key(&*self.envelope.tool)
    }

    pub(super) async fn wait_for_resume(&mut self) -> Result<(), Exit> {
        let (pauses, tool) = (&self.core.pauses, &*self.envelope.tool);
        if self.was_told_of_pause() && !self.is_paused() {
            let _ = pauses.refresh().await;
        }
        let Some(pause) = pauses.get(tool) else { return Ok(()) };
        if self.was_told_of_pause() {
            self.step_aside(WaitReason::Paused);
        } else {
            self.start_waiting(pause.waiting()).await?;
        }
        let mut pauses = pauses.watch();
        self.until_stopped(async { drop(pauses.wait_for(|paused| !paused.contains_key(tool)).await) }).await
    }

    pub(super) fn pause_begins(&self) -> impl Future<Output = ()> + use<> {
        let (mut pauses, tool) = (self.core.pauses.watch(), self.envelope.tool.clone());
        async move { drop(pauses.wait_for(|paused| paused.contains_key(&*tool)).await) }
    }

    /// Whether the last that its caller heard was the gateway's word of a pause.
    fn was_told_of_pause(&self) -> bool {
        self.envelope.waiting.as_ref().is_some_and(|it| it.reason == WaitReason::Paused) && self.journal.is_empty()
    }
}
