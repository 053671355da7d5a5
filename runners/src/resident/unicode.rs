//! Keeps half of a surrogate pair, which JavaScript and Python can write, out of the JSON that is passed on.

use std::borrow::Cow;

/// Replaces each escape of a lone surrogate by that of U+FFFD. Many parsers and model providers refuse one.
pub fn well_formed(json: &[u8]) -> Cow<'_, [u8]> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (Cow::Borrowed(json), 0);
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        at += match unit(at) {
            Some(0xD800..=0xDBFF) if matches!(unit(at + 6), Some(0xDC00..=0xDFFF)) => 12,
            Some(0xD800..=0xDFFF) => {
                mended.to_mut()[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ => 2,
        };
    }
    mended
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn text_is_what_lossy_decoding_gives(picks in prop::collection::vec(0..6usize, 0..8)) {
            let pieces = [("\\ud83d", "\u{1f600}", 0), ("\\uDE00", "\u{1f600}", 1), ("\\\\", "\\", 0), ("\\u00e9", "é", 0)];
            let (mut json, mut units) = (String::new(), Vec::new());
            for pick in picks {
                let Some((escape, text, unit)) = pieces.get(pick) else {
                    json += "ud83d";
                    units.extend("ud83d".encode_utf16());
                    continue;
                };
                json += escape;
                units.extend(text.encode_utf16().nth(*unit));
            }
            let read: String = serde_json::from_slice(&well_formed(format!("\"{json}\"").as_bytes())).unwrap();
            prop_assert_eq!(read, String::from_utf16_lossy(&units));
        }
    }
}
