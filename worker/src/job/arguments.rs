//! Reading a call's arguments. Large ones would hold up every other call on the thread.

use bytes::Bytes;
use tokio::sync::Semaphore;
use toolfleet_protocol::Json;

const SMALL_BYTES: usize = 64 * 1024;
/// So that a burst of large calls leaves the cores to the others.
static LARGE_AT_ONCE: Semaphore = Semaphore::const_new(2);

pub async fn parse(text: Bytes) -> Result<Json, String> {
    let is_small = text.len() <= SMALL_BYTES;
    let parse = move || Json::from_slice(&text).map_err(|error| error.to_string());
    if is_small {
        return parse();
    }
    let _turn = Box::pin(LARGE_AT_ONCE.acquire()).await;
    tokio::task::spawn_blocking(parse).await.map_err(|error| error.to_string())?
}
