//! What a gateway asks one worker to do for it, because only workers hold client secrets and open credentials.

use std::time::Duration;

use async_nats::{Request, Subject};
use futures::{Stream, StreamExt};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use toolfleet_protocol::{CallError, Slug};

use super::{Holder, Sealed};
use crate::{Bus, Error, Result};

const ERRAND_TIME: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    /// Trade a sealed [`Grant`] for a [`super::StoredConnection`], through the OAuth client of `tool`.
    Exchange { tool: Slug, holder: Holder, grant: Sealed },
    /// Seal the connections that follow this revision under the current key. The answer is [`Resealed`].
    Reseal { after: u64 },
}

/// An OAuth authorization code, with what goes with it.
#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub code: String,
    pub verifier: String,
    pub redirect_uri: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Resealed {
    pub resealed: u64,
    /// Those that none of the worker's keys opens.
    pub unreadable: u64,
    /// Where to go on, if there may be more.
    pub next: Option<u64>,
}

/// Where the answer to an errand goes.
pub struct ErrandReply(Bus, Subject);

fn subject(worker: &str) -> String {
    format!("tf.errand.{worker}")
}

impl Bus {
    pub async fn send_errand<T: DeserializeOwned>(&self, worker: &str, errand: &Errand) -> Result<T, CallError> {
        let request = Request::new().payload(serde_json::to_vec(errand).map_err(Error::from)?.into());
        let reply = self.client.send_request(subject(worker), request.timeout(Some(ERRAND_TIME))).await;
        let reply = reply.map_err(|error| Error::Unavailable(format!("a worker did not answer: {error}")))?;
        serde_json::from_slice(&reply.payload).map_err(Error::from)?
    }

    pub async fn errands(&self, worker: &str) -> Result<impl Stream<Item = (Errand, ErrandReply)> + Unpin + use<>> {
        let (messages, bus) = (self.client.subscribe(subject(worker)).await.map_err(Error::unavailable)?, self.clone());
        let read = move |message: async_nats::Message| {
            Some((serde_json::from_slice(&message.payload).ok()?, ErrandReply(bus.clone(), message.reply?)))
        };
        Ok(messages.filter_map(move |message| std::future::ready(read(message))))
    }
}

impl ErrandReply {
    pub async fn send(self, outcome: Result<impl Serialize, CallError>) {
        self.0.tell(self.1, serde_json::to_vec(&outcome).expect("an answer is JSON").into()).await;
    }
}
