//! Results that are too large for an agent's model: it gets the start, and reads on from the call's own log.

use rmcp::model::ContentBlock;
use serde::Deserialize;
use toolfleet_protocol::{Call, CallError, CallId, Code};

use super::{Caller, Output, Part, Service, offer::READ_RESULT};

const WARNING: &str = "may have taken effect";

#[derive(Deserialize)]
pub(super) struct Reading {
    handle: String,
    #[serde(default)]
    offset: usize,
}

impl Caller {
    /// What this caller's model gets to see of a call's ending.
    pub fn output_of(&self, call: Call) -> Output {
        let mut output = Output::from(call);
        if let Some((budget, id)) = self.result_budget().zip(output.id)
            && let text = output.prose()
            && text.len() > budget
        {
            output.blocks.retain(|block| Part::of(block).media_type().is_some());
            let mut page = page(&text, id, 0, budget);
            // The warning ends an error's message, and must not be cut off with it.
            if output.error.as_ref().is_some_and(|error| error.message.contains(WARNING)) && !page.contains(WARNING) {
                page += &format!("\n[The write {WARNING}, so check before repeating it.]");
            }
            output.blocks.insert(0, ContentBlock::text(page));
            output.structured = None;
        }
        output
    }
}

impl Service {
    pub(super) async fn read_on(
        &self,
        caller: &Caller,
        Reading { handle, offset }: Reading,
    ) -> Result<Output, CallError> {
        let call = self.call(caller, &handle).await?;
        let (finished, size, budget) = (call.finished, call.size(), caller.result_budget().unwrap_or(usize::MAX));
        let call = call.parse().await?;
        let id = call.id.filter(|_| finished);
        let id =
            id.ok_or_else(|| CallError::new(Code::Conflict, "the call has not finished, so it has no result yet"))?;
        let read = move || {
            let text = Output::from(call).prose();
            if offset > text.len() {
                let message = format!("`/offset` is past the end of the result, which has {} bytes", text.len());
                return Err(CallError::new(Code::InvalidArguments, message));
            }
            Ok(Output { blocks: vec![ContentBlock::text(page(&text, id, offset, budget))], ..Output::default() })
        };
        self.share(&caller.tenant).process(size, read).await
    }
}

/// At most `budget` bytes of `text`, and then a line on how to get the rest, if there is any.
fn page(text: &str, handle: CallId, offset: usize, budget: usize) -> String {
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start.saturating_add(budget));
    let (shown, size) = (&text[start..end], text.len());
    if end == size {
        return shown.to_owned();
    }
    let arguments = format!(r#"{{"handle":"{handle}","offset":{end}}}"#);
    format!("{shown}\n[Bytes {start} to {end} of {size}. To read on, call {READ_RESULT} with {arguments}]")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_pages_add_up_to_the_text(text in "[aé€😀\n]{0,60}", budget in 4..20usize) {
            let mut read = String::new();
            loop {
                let page = page(&text, CallId::keyed("", "", "", "", ""), read.len(), budget);
                let (shown, note) = page.split_once("\n[Bytes").unwrap_or((&page, ""));
                prop_assert!(shown.len() <= budget);
                read += shown;
                if note.is_empty() {
                    break;
                }
                let names_the_offset = note.ends_with(&format!(":{}}}]", read.len()));
                prop_assert!(names_the_offset);
            }
            prop_assert_eq!(read, text);
        }
    }
}
