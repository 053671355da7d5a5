//! Durations as people write them, such as `1m 30s`. For an optional field: `#[serde(with = "duration")]`.

use std::time::Duration;

use humantime::DurationError;
pub use humantime_serde::serialize;
use serde::{Deserialize, Deserializer, de::Error};

/// Adds the terms up here, since `humantime` panics on a sum that is just beyond the longest duration.
pub fn parse(mut text: &str) -> Result<Duration, DurationError> {
    let mut sum = Duration::ZERO;
    loop {
        let unit = text.find(char::is_alphabetic).unwrap_or(text.len());
        let end = text[unit..].find(|next: char| next.is_ascii_digit()).map_or(text.len(), |length| unit + length);
        sum = sum.checked_add(humantime::parse_duration(&text[..end])?).ok_or(DurationError::NumberOverflow)?;
        text = &text[end..];
        if text.is_empty() {
            return Ok(sum);
        }
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let invalid = |text: &str| D::Error::invalid_value(serde::de::Unexpected::Str(text), &"a duration");
    Option::<String>::deserialize(from)?.map(|text| parse(&text).map_err(|_| invalid(&text))).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_add_up_as_far_as_they_can() {
        for (text, millis) in [("0", 0), ("90s", 90_000), ("1m30s", 90_000), (" 1.5 min 2 ms ", 90_002)] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)));
        }
        assert_eq!(parse("18446744073709551615s 1000ms"), Err(DurationError::NumberOverflow));
        assert!(parse("").is_err() && parse("1m 30").is_err() && parse("soon").is_err());
    }
}
