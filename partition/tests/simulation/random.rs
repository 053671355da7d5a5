//! Random choices. They all come from the thread's generator, which the executor seeds.

use std::{ops::Range, time::Duration};

pub fn chance(percent: u32) -> bool {
    fastrand::u32(..100) < percent
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::u32(..choices.len() as u32) as usize].clone()
}

pub fn millis(range: Range<u64>) -> Duration {
    Duration::from_micros(fastrand::u64(range.start * 1000..range.end * 1000))
}
