//! A call's id, which also says where its log is kept and which gateway waits for it.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Timestamp;

const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// How a call is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// A `read` whose caller is waiting: kept in memory.
    Quick,
    /// On disk before it is acknowledged, started or answered.
    Durable,
    /// Durable, and never removed early, since it holds an idempotency key.
    Keyed,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Quick, Self::Durable, Self::Keyed];

    pub fn letter(self) -> char {
        match self {
            Self::Quick => 'q',
            Self::Durable => 'd',
            Self::Keyed => 'k',
        }
    }

    pub fn from_letter(letter: char) -> Option<Self> {
        Self::ALL.into_iter().find(|class| class.letter() == letter)
    }
}

/// Marks the calls of one gateway, so that one subscription brings it all their events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route([u8; 4]);

impl Route {
    pub fn random() -> Self {
        let mut route = [0; 4];
        write_digits(&mut route, fastrand::u128(..));
        Self(route)
    }

    pub fn as_str(&self) -> &str {
        ascii(&self.0)
    }
}

/// 26 characters: class, shard, route (4) and a serial (20).
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, utoipa::ToSchema)]
#[schema(value_type = String)]
pub struct CallId([u8; 26]);

impl CallId {
    pub fn fresh(class: Class, shard: u8, route: Route, now: Timestamp) -> Self {
        let mut id = Self::blank(class, shard);
        id.0[2..6].copy_from_slice(&route.0);
        write_digits(&mut id.0[6..15], (now.micros() / 1000).into());
        write_digits(&mut id.0[15..], fastrand::u128(..));
        id
    }

    /// The one id for an idempotency key, given with all that scopes it.
    pub fn keyed(shard: u8, scope_and_key: &[&str]) -> Self {
        let digest = blake3::hash(&serde_json::to_vec(scope_and_key).expect("texts are JSON"));
        let mut id = Self::blank(Class::Keyed, shard);
        write_digits(&mut id.0[2..], u128::from_le_bytes(*digest.as_bytes().first_chunk().expect("32 bytes")));
        id
    }

    fn blank(class: Class, shard: u8) -> Self {
        let mut id = [b'0'; 26];
        id[0] = class.letter() as u8;
        write_digits(&mut id[1..2], shard.into());
        Self(id)
    }

    /// Joins what [`CallId::parts`] split.
    pub fn from_parts(parts: [&str; 3]) -> Option<Self> {
        let mut id = [0; 26];
        let mut rest = &mut id[..];
        for part in parts {
            rest.split_off_mut(..part.len())?.copy_from_slice(part.as_bytes());
        }
        let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'h' | b'j' | b'k' | b'm' | b'n' | b'p'..=b't' | b'v'..=b'z');
        (id.iter().all(is_digit) && Class::from_letter(id[0].into()).is_some()).then_some(Self(id))
    }

    /// Class with shard, route, and serial.
    pub fn parts(&self) -> [&str; 3] {
        let text = self.as_str();
        [&text[..2], &text[2..6], &text[6..]]
    }

    pub fn class(self) -> Class {
        Class::from_letter(self.0[0].into()).expect("checked when made")
    }

    pub fn shard(self) -> u8 {
        DIGITS.iter().position(|digit| *digit == self.0[1]).expect("checked when made") as u8
    }

    /// The first two characters of every id of this class and shard.
    pub fn prefix(class: Class, shard: u8) -> String {
        Self::blank(class, shard).parts()[0].to_owned()
    }

    pub fn as_str(&self) -> &str {
        ascii(&self.0)
    }
}

fn write_digits(places: &mut [u8], mut number: u128) {
    for place in places.iter_mut().rev() {
        *place = DIGITS[(number % 32) as usize];
        number /= 32;
    }
}

fn ascii(digits: &[u8]) -> &str {
    std::str::from_utf8(digits).expect("digits are ASCII")
}

impl FromStr for CallId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::from_parts([text, "", ""]).ok_or("not a call id")
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        to.pad(self.as_str())
    }
}

impl fmt::Debug for CallId {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        to.pad(self.as_str())
    }
}

impl Serialize for CallId {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for CallId {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        crate::names::parse_text(from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_tells_its_class_shard_and_route() {
        let route = Route::random();
        for shard in 0..32 {
            let id: CallId = CallId::fresh(Class::Durable, shard, route, Timestamp::now()).as_str().parse().unwrap();
            assert_eq!((id.class(), id.shard(), id.parts()[1]), (Class::Durable, shard, route.as_str()));
        }
    }

    #[test]
    fn a_key_cannot_borrow_from_its_scope() {
        assert_eq!(CallId::keyed(1, &["ann", "k"]), CallId::keyed(1, &["ann", "k"]));
        assert_ne!(CallId::keyed(1, &["ann", "k"]), CallId::keyed(1, &["an", "nk"]));
    }

    #[test]
    fn wildcards_are_not_ids() {
        for text in ["", "q0aaaa.*.aaaaaaaaaaaaaaaaa", "x0aaaaaaaaaaaaaaaaaaaaaaaa", "q0aaaaaaaaaaaaaaaaaaaaaaaaa"] {
            assert!(text.parse::<CallId>().is_err(), "{text}");
        }
    }
}
