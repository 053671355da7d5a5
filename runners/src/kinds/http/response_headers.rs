//! Chooses the response headers that a caller gets beside the result.

use std::collections::BTreeMap;

use reqwest::header::{HeaderMap, HeaderName};

use crate::env::names_a_secret;

/// A header that does not fit in this is left out.
const MAX_BYTES: usize = 8 << 10;

/// They say where the rest of a list is, or what was created or started.
const USUAL: [&str; 5] = ["link", "location", "content-range", "operation-location", "azure-asyncoperation"];
/// As in `X-Total-Count`, `X-Next-Page` and `X-WP-TotalPages`.
#[rustfmt::skip]
const PAGING_WORDS: &[&str] = &[
    "continuation", "count", "cursor", "marker", "more", "next", "nextpage", "offset", "page", "pagecount", "pages",
    "pagination", "paging", "prev", "previous", "total", "totalcount", "totalpages",
];
/// As in `X-Total-Time` and `X-RateLimit-Count`.
const OTHER_COUNTS: &[&str] =
    &["cache", "duration", "load", "rate", "ratelimit", "request", "requests", "retry", "speed", "time"];
const CREDENTIAL_PARTS: [&str; 7] = ["auth", "cookie", "csrf", "jwt", "session", "signature", "xsrf"];
/// Descriptions declare these too, and they are of no use to a model.
#[rustfmt::skip]
const TRANSPORT: &[&str] = &[
    "cache-control", "connection", "content-encoding", "content-length", "content-security-policy", "content-type",
    "date", "server", "strict-transport-security", "transfer-encoding", "vary",
];

pub enum HeaderChoice {
    Usual,
    /// `http.response_headers`, in lower case.
    Listed(Vec<String>),
}

impl HeaderChoice {
    pub fn listed(names: &[String]) -> Result<Self, String> {
        let check = |name: &String| match name.parse::<HeaderName>() {
            Ok(name) if is_credential(name.as_str()) => {
                Err(format!("`{name}` holds a credential, and is never passed on"))
            }
            Ok(name) => Ok(name.as_str().to_owned()),
            Err(_) => Err(format!("`{name}` is not the name of a header")),
        };
        names.iter().map(check).collect::<Result<_, _>>().map(Self::Listed)
    }

    /// `declared` are those that an API's description lists, in lower case.
    pub fn select<'a>(&self, headers: &'a HeaderMap, declared: &[String]) -> BTreeMap<&'a str, String> {
        let is_in = |names: &[String], name: &str| names.iter().any(|it| it == name);
        let is_wanted = |name: &str| match self {
            Self::Listed(names) => is_in(names, name),
            Self::Usual => !is_transport(name) && (USUAL.contains(&name) || is_paging(name) || is_in(declared, name)),
        };
        let (mut selected, mut room) = (BTreeMap::new(), MAX_BYTES);
        for name in headers.keys().map(HeaderName::as_str).filter(|name| is_wanted(name) && !is_credential(name)) {
            let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
            let value = values.filter(|value| !is_for_browsers(value)).collect::<Vec<_>>().join(", ");
            if let Some(left) = room.checked_sub(name.len() + value.len()).filter(|_| !value.is_empty()) {
                room = left;
                selected.insert(name, value);
            }
        }
        selected
    }
}

fn has_word(name: &str, words: &[&str]) -> bool {
    name.split(['-', '_']).any(|word| words.contains(&word))
}

fn is_paging(name: &str) -> bool {
    has_word(name, PAGING_WORDS) && !has_word(name, OTHER_COUNTS)
}

fn is_transport(name: &str) -> bool {
    TRANSPORT.contains(&name) || name.starts_with("access-control-")
}

/// The token of a page is none.
fn is_credential(name: &str) -> bool {
    let is_page_token =
        ["page-token", "next-token", "continuation-token", "pagination-token"].iter().any(|it| name.ends_with(it));
    CREDENTIAL_PARTS.iter().any(|part| name.contains(part)) || names_a_secret(name) && !is_page_token
}

/// A web page's `Link` lists the styles and scripts to fetch.
fn is_for_browsers(value: &str) -> bool {
    let has_relation =
        |relation: &&str| value.split("rel=").skip(1).any(|rest| rest.trim_start_matches('"').starts_with(relation));
    ["preload", "preconnect", "modulepreload", "dns-prefetch"].iter().any(has_relation)
        && !["next", "prev"].iter().any(has_relation)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(choice: &HeaderChoice, lines: &[&str], declared: &[&str]) -> Vec<String> {
        let lines = lines.iter().map(|line| line.split_once(": ").unwrap_or((line, "1")));
        let headers = lines.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let declared: Vec<_> = declared.iter().map(|name| name.to_string()).collect();
        choice.select(&headers, &declared).into_iter().map(|(name, value)| format!("{name}: {value}")).collect()
    }

    #[test]
    fn what_a_model_needs_to_page_is_passed_on() {
        let wanted = "location x-total-count x-next-page x-wp-totalpages content-range x-ms-continuation x-next-page-token \
                      x-pagination-limit next-range total etag";
        for name in wanted.split(' ') {
            assert_eq!(selected(&HeaderChoice::Usual, &[name], &["etag"]), [format!("{name}: 1")]);
        }
        let links = ["link: </?page=2>; rel=\"next\"", "link: </a.css>; rel=preload", "link: </?page=9>; rel=last"];
        assert_eq!(
            selected(&HeaderChoice::Usual, &links, &[]),
            ["link: </?page=2>; rel=\"next\", </?page=9>; rel=last"]
        );
        let long = format!("link: {}", "x".repeat(MAX_BYTES));
        assert_eq!(selected(&HeaderChoice::Usual, &[&long, "x-page"], &[]), ["x-page: 1"]);
    }

    #[test]
    fn credentials_and_noise_are_not_even_if_declared() {
        let declared = [
            "set-cookie",
            "authorization",
            "x-subject-token",
            "x-api-key",
            "x-session-id",
            "x-next-auth-token",
            "x-next-secret",
            "content-type",
            "access-control-allow-origin",
        ];
        let others = ["x-total-time", "x-ratelimit-remaining", "x-request-id", "etag"];
        assert_eq!(selected(&HeaderChoice::Usual, &[&declared[..], &others].concat(), &declared), [""; 0]);
    }

    #[test]
    fn a_list_replaces_the_usual_choice() {
        let listed = HeaderChoice::listed(&["ETag".into()]).unwrap();
        assert_eq!(selected(&listed, &["etag", "link", "x-mine"], &["x-mine"]), ["etag: 1"]);
        assert!(HeaderChoice::listed(&["Set-Cookie".into()]).is_err());
    }
}
