//! One call, made as a careful client would make it, with a record of all that it was told.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use tokio::time::{Instant, sleep, timeout};

use super::checker::Story;
use crate::harness::*;

/// Far longer than any fault lasts, so only a call that the fleet has forgotten meets it.
const DEADLINE: Duration = Duration::from_secs(120);
/// After this long with no news, the other gateway is tried.
const SILENCE: Duration = Duration::from_secs(6);
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Wait,
    Detach,
    Stream,
    Cancel,
}

pub struct Caller {
    gateways: Arc<[Api]>,
    random: Rng,
    way: Way,
    tool: String,
    is_keyed: bool,
    millis: u64,
    give_up: Instant,
    story: Story,
}

impl Caller {
    pub fn new(gateways: Arc<[Api]>, seed: u64, number: u64) -> Self {
        use Way::*;
        let mut random = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ Rng::with_seed(number).u64(..));
        let way = random.choice([Wait, Wait, Wait, Wait, Detach, Detach, Detach, Stream, Stream, Cancel]).unwrap();
        let effect = random.choice(["read", "read", "idempotent", "write", "write"]).unwrap();
        let tool = format!("{effect}{}", if way == Stream && random.bool() { "_stream" } else { "" });
        let is_keyed = random.u8(..4) == 0;
        // A few outlast a lease.
        let longest = if random.u8(..20) == 0 { 3000 } else { 200 };
        let is_quick = effect == "read" && !is_keyed && matches!(way, Wait | Stream);
        let story = Story { token: format!("t{number}"), is_write: effect == "write", is_quick, ..Story::default() };
        let (millis, give_up) = (random.u64(..longest), Instant::now() + DEADLINE);
        Self { gateways, random, way, tool, is_keyed, millis, give_up, story }
    }

    /// Makes the call, and follows it to its ending. Tells whether it was accepted.
    pub async fn call(&mut self) -> bool {
        // Only a key makes it safe to send a call again. Some are sent again although the first try was answered.
        let mut sends = if self.is_keyed { self.random.usize(1..=2) } else { 1 };
        while sends > 0 && self.has_time() {
            let Some(accepted) = self.send().await else {
                sleep(PAUSE).await;
                continue;
            };
            sends -= usize::from(accepted || !self.is_keyed);
            if !accepted {
                sleep(PAUSE).await;
            }
        }
        let Some(id) = self.story.ids.first().cloned() else { return false };
        if self.way == Way::Cancel {
            sleep(Duration::from_millis(self.random.u64(..100))).await;
        }
        while self.story.endings.is_empty() && !self.story.vanished && self.has_time() {
            let gateway = self.gateway();
            match self.way {
                Way::Stream => self.story.streamed = self.read_events(&id, self.story.streamed.clone(), true).await,
                Way::Cancel => self.ask(gateway.cancel(&id)).await,
                _ => self.ask(gateway.get(&format!("/v1/calls/{id}")).header("Prefer", "wait=5")).await,
            }
        }
        self.story.accepted
    }

    /// Reads the call and all its events again.
    pub async fn read_back(mut self) -> Story {
        let Some(id) = self.story.ids.first().cloned() else { return self.story };
        self.give_up = Instant::now() + DEADLINE;
        let endings = self.story.endings.len();
        while self.story.endings.len() == endings && !self.story.vanished && self.has_time() {
            let request = self.gateway().get(&format!("/v1/calls/{id}")).header("Prefer", "wait=5");
            self.ask(request).await;
        }
        self.story.replayed = self.read_events(&id, Vec::new(), false).await;
        self.story
    }

    /// Tells whether the call was surely accepted, unless it did not even reach a gateway.
    async fn send(&mut self) -> Option<bool> {
        let arguments = json!({ "token": self.story.token, "millis": self.millis });
        let mut request = self.gateway().call(&self.tool, arguments).field("deadline", format!("{DEADLINE:?}"));
        if self.is_keyed {
            request = request.header("Idempotency-Key", &self.story.token);
        }
        let sent = match self.way {
            Way::Wait => request,
            Way::Stream => request.header("Accept", "text/event-stream"),
            Way::Detach | Way::Cancel => request.header("Prefer", "respond-async"),
        };
        let call = match sent.send().await {
            Ok(response) if self.way == Way::Stream && response.status() == 200 => {
                let Ok(Some(first)) = timeout(SILENCE, Events::of(response).next()).await else { return Some(false) };
                if first["type"] == "accepted" {
                    self.story.streamed = vec![first.clone()];
                }
                first.json
            }
            Ok(response) => Answer::read(response).await.map_or(Value::Null, |answer| answer.json),
            Err(error) if error.is_connect() => return None,
            Err(error) => {
                self.story.hung |= error.is_timeout();
                return Some(false);
            }
        };
        let Some(id) = call["id"].as_str() else {
            // With a key, an earlier try may have been accepted all the same.
            self.story.refused = call["error"].is_object() && !self.is_keyed;
            return Some(false);
        };
        self.story.ids.push(id.into());
        self.story.accepted |= !is_unconfirmed(&call);
        self.note(call);
        Some(self.story.accepted)
    }

    async fn ask(&mut self, request: Request) {
        match timeout(SILENCE, async { Answer::read(request.send().await?).await }).await {
            Ok(Ok(answer)) if answer.status == 200 => self.note(answer.json),
            Ok(Ok(answer)) if matches!(answer.status, 404 | 410) => self.story.vanished = true,
            _ => sleep(PAUSE).await,
        }
    }

    /// Adds to `events` up to the ending, resuming after every break. A `restless` reader makes breaks of its own.
    async fn read_events(&mut self, id: &str, mut events: Vec<Event>, restless: bool) -> Vec<Event> {
        let is_over = |events: &[Event]| events.last().is_some_and(|event| event["type"] == "finished");
        while !is_over(&events) && !self.story.vanished && self.has_time() {
            let request = self.gateway().get(&format!("/v1/calls/{id}/events"));
            let request = events.last().into_iter().fold(request, |it, last| it.header("Last-Event-ID", &last.cursor));
            match timeout(SILENCE, request.send()).await {
                Ok(Ok(response)) if response.status() == 200 => {
                    let mut stream = Events::of(response);
                    while let Ok(Some(event)) = timeout(SILENCE, stream.next()).await {
                        if event.cursor.is_empty() {
                            self.story.vanished = true;
                            break;
                        }
                        self.note(event.json.clone());
                        events.push(event);
                        if restless && self.random.u8(..3) == 0 {
                            break;
                        }
                    }
                }
                Ok(Ok(response)) if response.status().is_client_error() => self.story.vanished = true,
                _ => sleep(PAUSE).await,
            }
        }
        events
    }

    fn note(&mut self, mut call: Value) {
        if call["status"] == "finished" && !is_unconfirmed(&call) {
            call.as_object_mut().unwrap().remove("type");
            self.story.endings.push(call);
        }
    }

    fn gateway(&mut self) -> Api {
        self.gateways[self.random.usize(..self.gateways.len())].clone()
    }

    fn has_time(&mut self) -> bool {
        self.story.hung |= Instant::now() > self.give_up;
        !self.story.hung
    }
}

/// Whether this is the gateway's word that it does not know the call's fate, and so no ending.
fn is_unconfirmed(call: &Value) -> bool {
    let code = call["error"]["code"].as_str();
    call["attempts"] == 0 && matches!(code, Some("outcome_unknown" | "unavailable" | "expired"))
}
