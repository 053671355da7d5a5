//! Hiding connect links from read-only operators, who read every call and could choose a user's account with one.

use bytes::Bytes;
use memchr::memmem;
use toolfleet_bus::{Error, Invitation};
use toolfleet_protocol::Json;

use super::{CallJson, Caller, Content};

/// No sealed link is shorter, so the paths of other services that only start alike stay.
const SHORTEST_LINK: usize = 80;

/// What a caller is shown of a call. The default hides nothing.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct LinkMask(bool);

impl LinkMask {
    pub fn of(caller: &Caller) -> Self {
        Self(caller.is_read_only())
    }

    pub fn bytes(self, json: Bytes) -> Bytes {
        self.masked(&json).map_or(json, Into::into)
    }

    pub async fn call(self, call: CallJson) -> Result<CallJson, Error> {
        if self.0 { Box::pin(call.edit(move |text| self.bytes(text))).await } else { Ok(call) }
    }

    /// Loads all of it if there is anything to hide, since a link may lie across two parts.
    pub async fn content(self, content: Content) -> Result<Content, Error> {
        Ok(if self.0 { self.bytes(Box::pin(content.load()).await?).into() } else { content })
    }

    pub fn json(self, json: Json) -> Json {
        let masked = self.masked(json.as_str().as_bytes());
        masked.map_or(json, |text| Json::from_slice(&text).unwrap_or_else(|_| Json::null()))
    }

    fn masked(self, text: &[u8]) -> Option<Vec<u8>> {
        self.0.then_some(())?;
        let (mut masked, mut copied) = (Vec::new(), 0);
        for start in memmem::find_iter(text, Invitation::PATH).map(|at| at + Invitation::PATH.len()) {
            let length = text[start..].iter().take_while(|it| it.is_ascii_alphanumeric() || b"-_".contains(it)).count();
            if length >= SHORTEST_LINK {
                masked.extend_from_slice(&text[copied..start]);
                masked.extend_from_slice(b"[secret]");
                copied = start + length;
            }
        }
        (copied > 0).then(|| [&masked, &text[copied..]].concat())
    }
}
