//! Files on their way into a tool's arguments and out of its result. The tool itself sees only JSON and paths.

mod given;
mod made;
mod scratch;

use std::ops::Range;

use toolfleet_protocol::{CallError, Code, Json};

pub use given::give_files;
pub use made::keep_files;
pub use scratch::{Scratch, remove_abandoned};

/// Puts other values in the place of some, given in order by where they stand in the text.
fn replace(json: &Json, values: impl IntoIterator<Item = (Range<usize>, Json)>) -> Result<Json, CallError> {
    let (text, mut replaced, mut rest) = (json.as_str(), String::new(), 0);
    for (span, value) in values {
        replaced.extend([&text[rest..span.start], value.as_str()]);
        rest = span.end;
    }
    (replaced + &text[rest..]).parse().map_err(|error| CallError::new(Code::InvalidArguments, format!("{error}")))
}
