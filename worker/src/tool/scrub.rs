//! Removes secrets from what a tool says: its own, and those that it could only have come by on the worker's machine.

use std::{ops::Range, sync::Arc};

use aho_corasick::AhoCorasick;
use base64::prelude::*;
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use toolfleet_protocol::Json;

use super::Secret;

pub const MASK: &str = "[secret]";

/// Shorter values, such as a region or a port, would match ordinary output.
const SHORTEST_OWN: usize = 8;
/// One toolkit's weak password must not garble what the others say.
const SHORTEST_FOREIGN: usize = 12;
/// How much of a secret decides whether output is held back as its start. A caller sees where chunks end, and so could
/// spell out every byte that has a say in it, through any tool that echoes. Fewer would hold back ordinary words.
const HEAD: usize = 4;
/// A head also takes in the scheme of a URL, up to this long.
const LONGEST_SCHEME: usize = 20;
pub const LONGEST_HEAD: usize = LONGEST_SCHEME + HEAD;
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// All the secrets that a worker knows: the fleet's, and every toolkit's.
#[derive(Default)]
pub struct KnownSecrets {
    spellings: Vec<String>,
    /// Finds the head of each spelling.
    heads: Option<AhoCorasick>,
}

pub struct Scrubber {
    own: Vec<String>,
    known: Option<Arc<KnownSecrets>>,
}

impl KnownSecrets {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a Secret>) -> Self {
        let spellings = spellings(secrets, SHORTEST_FOREIGN);
        Self { heads: AhoCorasick::new(spellings.iter().map(|it| head(it.as_bytes()))).ok(), spellings }
    }

    /// Each place where a spelling may start, and that spelling.
    fn candidates<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        let found = self.heads.iter().flat_map(move |heads| heads.find_overlapping_iter(bytes));
        found.map(|head| (head.start(), self.spellings[head.pattern()].as_bytes()))
    }
}

impl Scrubber {
    pub fn new<'a>(own: impl Iterator<Item = &'a Secret>) -> Self {
        Self { own: spellings(own, SHORTEST_OWN), known: None }
    }

    pub(crate) fn knowing(self, known: Arc<KnownSecrets>) -> Self {
        Self { known: Some(known), ..self }
    }

    pub fn bytes(&self, bytes: Vec<u8>) -> Vec<u8> {
        let secrets = self.find(&bytes);
        if secrets.is_empty() { bytes } else { masked(&bytes, 0, &secrets) }
    }

    pub fn text(&self, text: String) -> String {
        String::from_utf8(self.bytes(text.into_bytes())).expect("whole characters were replaced")
    }

    pub fn json(&self, json: Json) -> Json {
        let json = self.binary(&json).unwrap_or(json);
        let secrets = self.find(json.as_str().as_bytes());
        if secrets.is_empty() {
            return json;
        }
        let masked = masked(json.as_str().as_bytes(), 0, &secrets);
        // A secret that stood as a number leaves no valid JSON behind.
        Json::from_slice(&masked).unwrap_or_else(|_| Json::of(&String::from_utf8_lossy(&masked)))
    }

    /// A result that is bytes, if a secret had to be taken out of them.
    fn binary(&self, json: &Json) -> Option<Json> {
        #[derive(Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Binary<'a> {
            media_type: String,
            base64: &'a str,
        }
        let text = Some(json.as_str()).filter(|text| text.starts_with(r#"{"media_type":"#))?;
        let Binary { media_type, base64 } = serde_json::from_str(text).ok()?;
        let bytes = BASE64_STANDARD.decode(base64).ok()?;
        let secrets = Some(self.find(&bytes)).filter(|secrets| !secrets.is_empty())?;
        Some(Json::of(&Binary { media_type, base64: &BASE64_STANDARD.encode(masked(&bytes, 0, &secrets)) }))
    }

    /// Where the secrets are, in order. Those that overlap count as one.
    pub fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let own = self.own.iter().flat_map(|own| memmem::find_iter(bytes, own).map(|at| at..at + own.len()));
        let known = self
            .known
            .iter()
            .flat_map(|known| known.candidates(bytes))
            .filter(|(at, spelling)| bytes[*at..].starts_with(spelling));
        let mut found: Vec<_> = own.chain(known.map(|(at, spelling)| at..at + spelling.len())).collect();
        found.sort_by_key(|span| span.start);
        found.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
            overlaps
        });
        found
    }

    /// Where the earliest secret starts that `bytes` may end in the middle of. A foreign one needs its whole head.
    pub fn unfinished_secret(&self, bytes: &[u8]) -> Option<usize> {
        let own = self.own.iter().map(String::as_bytes).flat_map(|own| {
            let from = bytes.len().saturating_sub(own.len());
            memchr::memchr_iter(own[0], &bytes[from..]).map(move |at| (from + at, own))
        });
        let known = self.known.iter().flat_map(|known| known.candidates(bytes));
        own.chain(known).filter(|(at, spelling)| may_become(&bytes[*at..], spelling)).map(|(at, _)| at).min()
    }
}

/// Past the head, only the breaks between words are compared: they let ordinary text go, and tell little of a secret.
fn may_become(start: &[u8], spelling: &[u8]) -> bool {
    let word_break = |byte: &u8| Some(*byte).filter(|byte| byte.is_ascii_whitespace() || *byte == b'"');
    start.len() < spelling.len()
        && start.iter().zip(head(spelling)).all(|(said, secret)| said == secret)
        && start.iter().zip(spelling).all(|(said, secret)| word_break(said) == word_break(secret))
}

/// Every link in a tool's output starts as a webhook's address does, so the scheme does not count.
fn head(spelling: &[u8]) -> &[u8] {
    let name = spelling.iter().take_while(|byte| byte.is_ascii_lowercase()).count();
    let mark =
        ["://", r":\/\/", r":\\/\\/", "%3A%2F%2F"].into_iter().find(|it| spelling[name..].starts_with(it.as_bytes()));
    let scheme = mark.map(|mark| name + mark.len()).filter(|length| *length <= LONGEST_SCHEME);
    &spelling[..spelling.len().min(scheme.unwrap_or(0) + HEAD)]
}

/// What follows `from` in `bytes`, with a mask for each of `secrets`.
pub fn masked(bytes: &[u8], mut from: usize, secrets: &[Range<usize>]) -> Vec<u8> {
    let mut masked = Vec::with_capacity(bytes.len());
    for secret in secrets {
        masked.extend_from_slice(&bytes[from..secret.start.max(from)]);
        masked.extend_from_slice(MASK.as_bytes());
        from = secret.end.max(from);
    }
    masked.extend_from_slice(&bytes[from..]);
    masked
}

/// Each secret as it is, as URLs spell it, and as JSON does: once, and twice for JSON that is printed inside a result.
fn spellings<'a>(secrets: impl Iterator<Item = &'a Secret>, shortest: usize) -> Vec<String> {
    let mut secrets: Vec<_> = secrets.map(Secret::expose).filter(|secret| secret.len() >= shortest).collect();
    secrets.sort_unstable();
    secrets.dedup();
    let mut spellings = Vec::new();
    for secret in secrets {
        let in_url = utf8_percent_encode(secret, RESERVED_IN_URLS).to_string();
        if in_url != secret {
            let in_json = [escaped(secret), escaped(secret).replace('/', "\\/")];
            spellings.extend(in_json.iter().map(|once| escaped(once)).chain(in_json.clone()).chain([secret.into()]));
        }
        spellings.push(in_url);
    }
    spellings.sort_unstable();
    spellings.dedup();
    spellings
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
        let secrets = [Secret::new("a/b\"c d+long-key"), Secret::new("eu-1")];
        let as_known = Scrubber::new([].iter()).knowing(Arc::new(KnownSecrets::new(secrets.iter())));
        for scrubber in [Scrubber::new(secrets.iter()), as_known] {
            assert_eq!(scrubber.text("?k=a%2Fb%22c%20d%2Blong-key in eu-1".into()), "?k=[secret] in eu-1");
            let printed = json!({"key": secrets[0].expose()}).to_string();
            let result = scrubber.json(Json::of(&json!([secrets[0].expose(), printed])));
            assert_eq!(result, Json::of(&json!(["[secret]", r#"{"key":"[secret]"}"#])));
            let binary = |text: &str| Json::of(&json!({"media_type": "a/b", "base64": BASE64_STANDARD.encode(text)}));
            assert_eq!(scrubber.json(binary("\0a/b\"c d+long-key")), binary("\0[secret]"));
        }
    }
}
