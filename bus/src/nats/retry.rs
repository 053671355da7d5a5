//! Repeating a request while NATS is away.

use std::time::{Duration, Instant};

use crate::Result;

/// Repeats a request that is safe to repeat, for as long as `patience` lasts.
pub(crate) async fn persist<T, F: Future<Output = Result<T>>>(
    patience: Option<Duration>,
    request: impl Fn() -> F,
) -> Result<T> {
    let (give_up_at, mut pause) = (patience.map(|patience| Instant::now() + patience), Duration::from_millis(2));
    loop {
        match request().await {
            Err(error) if error.may_pass() && give_up_at.is_none_or(|at| Instant::now() < at) => {}
            result => return result,
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}
