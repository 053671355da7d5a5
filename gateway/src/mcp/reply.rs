//! The JSON-RPC response that carries a call's ending. A large one is made part by part, where its form allows.

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures::{
    Stream, StreamExt, TryStreamExt, future,
    stream::{self, BoxStream},
};
use memchr::memmem;
use toolfleet_bus::Error;
use toolfleet_protocol::{Call, Json};

use super::exchange::event;
use crate::{
    rest::reply::json,
    service::{CallJson, Content, Output, Refusal, SMALL_BYTES, Share},
};

pub enum Reply {
    Whole(Bytes),
    Parts(BoxStream<'static, Result<Bytes, Error>>),
}

impl Reply {
    /// `render` makes the response of a call, with its `data` as an [`Output`] shows it, unless that `may_be_cut`.
    pub async fn of(
        ending: Result<CallJson, Refusal>,
        may_be_cut: bool,
        render: impl FnOnce(Call) -> Vec<u8> + Send + 'static,
    ) -> Self {
        let mut call = match ending {
            Ok(call) => call,
            Err(refusal) => return Self::Whole(render(*refusal.0).into()),
        };
        if let Some(share) = call.share().filter(|_| !may_be_cut).cloned()
            && let Some((outline, stand_in, data)) = Box::pin(with_stand_in(&mut call)).await
        {
            let template = render(Call { data: Some(stand_in.clone()), ..outline });
            return Self::Parts(fill_in(template.into(), &stand_in, data, share, call).boxed());
        }
        Self::Whole(call.render(render).await)
    }

    pub fn into_json(self) -> Response {
        match self {
            Self::Whole(text) => json(text),
            Self::Parts(parts) => json(Body::from_stream(parts)),
        }
    }

    /// If a part cannot be read, this ends within its line.
    pub fn into_event(self) -> BoxStream<'static, Bytes> {
        let parts = match self {
            Self::Whole(text) if text.len() <= SMALL_BYTES => return stream::iter([event(&text)]).boxed(),
            Self::Whole(text) => stream::iter([Ok(text)]).boxed(),
            Self::Parts(parts) => parts,
        };
        let [start, end] = ["data: ", "\n\n"].map(|text| stream::iter([Ok(Bytes::from(text))]));
        start.chain(parts).chain(end).scan((), |(), part| future::ready(part.ok())).boxed()
    }
}

/// The call without its `data`, a small value that can stand in for that, and the `data` itself.
async fn with_stand_in(call: &mut CallJson) -> Option<(Call, Json, Content)> {
    let (outline, mut data) = call.split_data().await?;
    let unique = format!("{:032x}", rand::random::<u128>());
    Some((outline, Output::stand_in(&data.first_bytes().await.ok()?, &unique)?, data))
}

/// Puts `data` wherever the template has the stand-in: as JSON, or as the text of a string.
fn fill_in(
    mut template: Bytes,
    stand_in: &Json,
    data: Content,
    share: Share,
    call: CallJson,
) -> impl Stream<Item = Result<Bytes, Error>> + use<> {
    let forms = [(stand_in.as_str().into(), false), (escape(stand_in.as_str().as_bytes()), true)];
    let mut sections = Vec::new();
    while let Some((at, length, is_text)) =
        forms.iter().filter_map(|(form, is_text)| Some((memmem::find(&template, form)?, form.len(), *is_text))).min()
    {
        let (before, share) = (template.split_to(at + length).slice(..at), share.clone());
        let parts =
            data.clone().into_stream().map_ok(move |part| if is_text { share.count(escape(&part)) } else { part });
        sections.push(stream::iter([Ok(before)]).chain(parts));
    }
    stream::iter(sections).flatten().chain(stream::once(async move {
        call.delivered();
        Ok(template)
    }))
}

/// Escapes a piece of compact JSON for a string. It has no control characters, and may end within a character.
fn escape(json: &[u8]) -> Vec<u8> {
    let marks = || memchr::memchr2_iter(b'"', b'\\', json);
    let (mut escaped, mut copied) = (Vec::with_capacity(json.len() + marks().count()), 0);
    for at in marks() {
        escaped.extend_from_slice(&json[copied..at]);
        escaped.push(b'\\');
        copied = at;
    }
    escaped.extend_from_slice(&json[copied..]);
    escaped
}
