//! Names that are safe as one token of a NATS subject.

use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// Why a text is not a valid name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{given}` is not a valid {what}: use 1 to 64 letters, digits, `_` and `-`{rule}")]
pub struct InvalidName {
    given: String,
    what: &'static str,
    rule: &'static str,
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $what:literal, $pattern:literal, $rule:literal, $may_start:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, utoipa::ToSchema)]
        #[schema(value_type = String, pattern = $pattern)]
        pub struct $name(Arc<str>);

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
                if text.len() <= 64 && text.starts_with($may_start) && text.bytes().all(allowed) {
                    return Ok(Self(text.into()));
                }
                Err(InvalidName { given: text.chars().take(80).collect(), what: $what, rule: $rule })
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                parse_text(from)
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
                to.pad(&self.0)
            }
        }
    };
}

name! {
    /// A tool's name, valid for MCP and every model provider.
    Slug, "slug", "^[A-Za-z_][A-Za-z0-9_-]{0,63}$", ", starting with a letter or `_`",
    |first: char| first.is_ascii_alphabetic() || first == '_'
}

name! {
    /// The owner of a set of agents, calls and credentials. Nothing crosses tenants.
    Tenant, "tenant", "^[A-Za-z0-9_-]{1,64}$", "", |_: char| true
}

name! {
    /// The name of an agent or of an operator.
    AccountName, "name", "^[A-Za-z0-9_-]{1,64}$", "", |_: char| true
}

impl Default for Tenant {
    fn default() -> Self {
        Self("default".into())
    }
}

/// Deserializes a string through [`FromStr`], without copying it first.
pub(crate) fn parse_text<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: FromStr<Err: fmt::Display>,
{
    #[derive(Deserialize)]
    struct Text<'a>(#[serde(borrow)] std::borrow::Cow<'a, str>);
    Text::deserialize(from)?.0.parse().map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_means_something_to_nats_is_a_name() {
        for text in ["", "a.b", "a b", "*", ">", "a\r\n", "é", &"a".repeat(65)] {
            assert!(text.parse::<Slug>().is_err() && text.parse::<Tenant>().is_err(), "{text}");
        }
        assert!("9lives".parse::<Slug>().is_err() && "9lives".parse::<Tenant>().is_ok());
        assert_eq!(&*"_Get-it_2".parse::<Slug>().unwrap(), "_Get-it_2");
    }
}
