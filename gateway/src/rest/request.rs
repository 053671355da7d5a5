//! Reading requests, with every mistake reported in the one error shape.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderMap, header, request::Parts},
};
use bytes::Bytes;
use futures::StreamExt;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use toolfleet_protocol::{CallError, Code, Trace, bounds};

use crate::{
    Service,
    service::{Caller, Refusal, SMALL_BYTES, Share, Submission},
};

/// The largest body of a request that carries no arguments.
pub const SMALL_BODY: usize = 256 * 1024;
/// Room around the arguments, for the other fields and for layout.
const BODY_BYTES: usize = bounds::ARGUMENT_BYTES + bounds::ARGUMENT_BYTES / 8;
/// How long a body may take to arrive.
const BODY_TIME: Duration = Duration::from_secs(120);
/// How long the rest of a refused body is read, so that a client still sending it gets to see the refusal.
const DISCARD_TIME: Duration = Duration::from_secs(5);

pub struct Path<T>(pub T);
pub struct Query<T>(pub T);
pub struct JsonBody<T>(pub T);

/// What the `Prefer` header asks for (RFC 7240).
#[derive(Debug, Default, PartialEq)]
pub struct Prefer {
    pub respond_async: bool,
    pub wait: Option<Duration>,
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, CallError> {
    let value = headers.get(name).map(|value| std::str::from_utf8(value.as_bytes()).map(str::trim));
    value.transpose().map_err(|_| invalid(format!("the header `{name}` is not UTF-8")))
}

/// The items of a header that holds a list, such as `Accept`, without their parameters.
pub fn items<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(|item| item.split(';').next().unwrap_or_default().trim())
}

impl Prefer {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut prefer = Self::default();
        // People also separate these two by a semicolon.
        let values = headers.get_all("prefer").into_iter().filter_map(|value| value.to_str().ok());
        for preference in values.flat_map(|value| value.split([',', ';'])) {
            let (name, value) = preference.split_once('=').unwrap_or((preference, ""));
            prefer.respond_async |= name.trim().eq_ignore_ascii_case("respond-async");
            if name.trim().eq_ignore_ascii_case("wait") {
                let seconds = value.trim().trim_matches('"').parse().ok();
                prefer.wait = seconds
                    .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
                    .filter(|wait| !wait.is_zero());
            }
        }
        prefer
    }
}

/// What the headers say of how to make a call.
pub fn submission(headers: &HeaderMap) -> Result<Submission, CallError> {
    let text = |name| text(headers, name);
    Ok(Submission {
        idempotency_key: text("idempotency-key")?.map(str::to_owned),
        retry_key: text("toolfleet-retry-key")?.map(str::to_owned),
        no_cache: items(headers, "cache-control").any(|item| item.eq_ignore_ascii_case("no-cache")),
        trace: text("traceparent")?.and_then(|parent| Trace::parse(parent, text("tracestate").ok().flatten())),
        ..Submission::default()
    })
}

/// The bytes count against the budget for as long as they are kept, which should be until the call is stored.
pub async fn body_with_arguments(share: &Share, headers: &HeaderMap, body: Body) -> Result<Bytes, CallError> {
    let too_large = || bounds::too_large("the arguments", bounds::ARGUMENT_BYTES);
    // The arguments are copied out of the body.
    Intake { limit: BODY_BYTES, too_large, budget: Some((share, 2)) }.read(headers, body).await
}

pub async fn file_body(share: &Share, headers: &HeaderMap, body: Body) -> Result<Bytes, CallError> {
    let too_large = || bounds::too_large("a file", bounds::FILE_BYTES);
    Intake { limit: bounds::FILE_BYTES, too_large, budget: Some((share, 1)) }.read(headers, body).await
}

pub async fn small_body(request: Request) -> Result<Bytes, CallError> {
    let (parts, body) = request.into_parts();
    let too_large = || bounds::too_large("the body", SMALL_BODY);
    Intake { limit: SMALL_BODY, too_large, budget: None }.read(&parts.headers, body).await
}

/// How to read a body.
struct Intake<'a> {
    limit: usize,
    too_large: fn() -> CallError,
    /// Where to reserve memory for a large body, and for how many copies of it.
    budget: Option<(&'a Share, usize)>,
}

impl Intake<'_> {
    async fn read(self, headers: &HeaderMap, mut body: Body) -> Result<Bytes, CallError> {
        let announced = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let read = self.collect(&mut body, announced).await;
        // Such a client has sent nothing yet, and reading would ask it to.
        let awaits_leave = announced > Some(self.limit) && headers.contains_key(header::EXPECT);
        if read.as_ref().is_err_and(|error| error.code != Code::InvalidRequest) && !awaits_leave {
            let rest = body.into_data_stream().take_while(|data| std::future::ready(data.is_ok()));
            tokio::spawn(tokio::time::timeout(DISCARD_TIME, rest.count()));
        }
        read
    }

    async fn collect(&self, body: &mut Body, announced: Option<usize>) -> Result<Bytes, CallError> {
        let (mut bytes, mut memory, mut deadline) = (Vec::new(), None, Instant::now() + BODY_TIME);
        let too_slow = |_| invalid(format!("the body took longer than {} s to arrive", BODY_TIME.as_secs()));
        loop {
            if announced.unwrap_or(bytes.len()) > self.limit {
                return Err((self.too_large)());
            }
            // Only once much has come, so that a client that announces a body and stalls holds nothing.
            if let Some((share, copies)) = self.budget.filter(|_| bytes.len() > SMALL_BYTES && memory.is_none()) {
                let permit = Box::pin(share.reserve_request(copies * announced.unwrap_or(self.limit))).await?;
                (memory, deadline) = (Some((permit, copies)), Instant::now() + BODY_TIME);
                bytes.reserve_exact(announced.unwrap_or(0).saturating_sub(bytes.len()));
            }
            let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)? else { break };
            let frame = frame.map_err(|error| invalid(format!("the body broke off: {error}")))?;
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
        let Some((mut permit, copies)) = memory else { return Ok(bytes.into()) };
        permit.resize(copies * bytes.len());
        Ok(permit.attach(bytes))
    }
}

/// Parses a JSON body, where none at all is the empty object. An error names the field.
pub fn parse<T: DeserializeOwned>(body: &[u8], code: Code) -> Result<T, CallError> {
    let body = Some(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii())
        .filter(|body| !body.is_empty())
        .unwrap_or(b"{}");
    if !body.starts_with(b"{") {
        return Err(CallError::new(code, "the body must be a JSON object"));
    }
    serde_json::from_slice(body).map_err(|error| {
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(body)).err();
        CallError::new(
            code,
            format!("the body is not valid: {}", tracked.map_or(error.to_string(), |error| error.to_string())),
        )
    })
}

fn invalid(message: String) -> CallError {
    CallError::new(Code::InvalidRequest, message)
}

impl FromRequestParts<Arc<Service>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self, Refusal> {
        let credentials = text(&parts.headers, "authorization").ok().flatten().and_then(|value| value.split_once(' '));
        let key = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key.trim());
        Ok(service.authenticate(key, text(&parts.headers, "toolfleet-tenant")?).await?)
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|rejection| invalid(rejection.body_text()))?.0))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Ok(Self(axum::extract::Query::try_from_uri(&parts.uri).map_err(|rejection| invalid(rejection.body_text()))?.0))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        Ok(Self(parse(&small_body(request).await?, Code::InvalidRequest)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preferences_are_read_as_people_write_them() {
        let prefer =
            |value: &str| Prefer::of(&HeaderMap::from_iter([("prefer".parse().unwrap(), value.parse().unwrap())]));
        for value in
            ["respond-async, wait=30", "Wait = \"30\" ; Respond-Async", "handling=lenient,respond-async,wait=30"]
        {
            assert_eq!(prefer(value), Prefer { respond_async: true, wait: Some(Duration::from_secs(30)) }, "{value}");
        }
        for value in ["wait=-1", "wait=soon", "wait=1e999", ""] {
            assert_eq!(prefer(value), Prefer::default(), "{value}");
        }
    }
}
