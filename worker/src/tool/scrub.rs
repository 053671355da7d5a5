//! Removes secrets from what a tool says.

use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use toolfleet_protocol::Json;

use super::Secret;

pub const MASK: &str = "[secret]";

/// Shorter values, such as a region or a port, would match ordinary output.
const SHORTEST_SECRET: usize = 8;
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Knows each secret as it is, and as JSON and URLs spell it.
pub struct Scrubber {
    spellings: Vec<String>,
}

impl Scrubber {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a Secret>) -> Self {
        let mut spellings = Vec::new();
        for secret in secrets.map(Secret::expose).filter(|secret| secret.len() >= SHORTEST_SECRET) {
            let in_url = utf8_percent_encode(secret, RESERVED_IN_URLS).to_string();
            spellings.extend([secret.to_owned(), escaped(secret), escaped(secret).replace('/', "\\/"), in_url]);
        }
        // Longest first, so that a secret that contains another is masked whole.
        spellings.sort_by(|one, other| other.len().cmp(&one.len()).then(one.cmp(other)));
        spellings.dedup();
        Self { spellings }
    }

    pub fn bytes(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for spelling in &self.spellings {
            let (mut masked, mut rest) = (Vec::new(), 0);
            for at in memmem::find_iter(&bytes, spelling) {
                masked.extend_from_slice(&bytes[rest..at]);
                masked.extend_from_slice(MASK.as_bytes());
                rest = at + spelling.len();
            }
            if rest > 0 {
                masked.extend_from_slice(&bytes[rest..]);
                bytes = masked;
            }
        }
        bytes
    }

    pub fn text(&self, text: String) -> String {
        String::from_utf8(self.bytes(text.into_bytes())).expect("whole characters were replaced")
    }

    pub fn json(&self, json: Json) -> Json {
        // Text that was JSON already, such as a printed response, is escaped a second time inside a result.
        let twice: Vec<_> = self.spellings.iter().map(|spelling| escaped(spelling)).collect();
        let found: Vec<_> = twice.iter().chain(&self.spellings).filter(|text| json.as_str().contains(*text)).collect();
        if found.is_empty() {
            return json;
        }
        let masked = found.into_iter().fold(json.to_string(), |text, spelling| text.replace(spelling, MASK));
        // A secret that stood as a number leaves no valid JSON behind.
        masked.parse().unwrap_or_else(|_| Json::of(&masked))
    }

    /// How many bytes at the end could be the start of a secret.
    pub fn unfinished_secret(&self, bytes: &[u8]) -> usize {
        let overlap =
            |spelling: &String| (1..spelling.len()).rfind(|length| bytes.ends_with(&spelling.as_bytes()[..*length]));
        self.spellings.iter().filter_map(overlap).max().unwrap_or(0)
    }
}

fn escaped(text: &str) -> String {
    let quoted = Json::of(text);
    quoted.as_str()[1..quoted.as_str().len() - 1].to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_is_masked() {
        let scrubber = Scrubber::new([Secret::new("a/b\"c d+key"), Secret::new("eu-1")].iter());
        assert_eq!(scrubber.text("?k=a%2Fb%22c%20d%2Bkey in eu-1".into()), "?k=[secret] in eu-1");
        let printed = json!({"key": "a/b\"c d+key"}).to_string();
        let result = scrubber.json(Json::of(&json!(["a/b\"c d+key", printed])));
        assert_eq!(result, Json::of(&json!(["[secret]", r#"{"key":"[secret]"}"#])));
    }
}
