//! When a lane is pulled next, and for how many calls.

use std::time::{Duration, Instant};

const LARGEST_PULL: usize = 128;
/// A call with no other this shortly before it is not taken for the start of a run.
const QUIET: Duration = Duration::from_millis(30);

/// How one pull went.
#[derive(Clone, Copy)]
pub struct Pulled {
    /// How many rings it answered.
    pub rings: usize,
    pub asked: usize,
    pub lingered: bool,
    pub got: usize,
    /// How many calls were known to be queued behind the last that came.
    pub behind: usize,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Pull(usize),
    /// A ring can overtake its entry, and a pull that did not linger would have missed that.
    LookAgain,
    /// Until the next ring.
    Rest,
}

pub struct Pace {
    wanted: usize,
    may_have_missed: bool,
    last_call_at: Option<Instant>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { wanted: 1, may_have_missed: false, last_call_at: None }
    }
}

impl Pace {
    pub fn next(&mut self) -> Step {
        match self.wanted {
            0 if std::mem::take(&mut self.may_have_missed) => Step::LookAgain,
            0 => Step::Rest,
            wanted => Step::Pull(wanted),
        }
    }

    pub fn note(&mut self, Pulled { rings, asked, lingered, got, behind }: Pulled, now: Instant) {
        let was_quiet = self.last_call_at.is_none_or(|at| now - at > QUIET);
        if got > 0 {
            self.last_call_at = Some(now);
        }
        // Most calls of a fleet with many lanes come alone, and a second pull would double what each costs.
        let came_alone = was_quiet && (rings, got, behind) == (1, 1, 0);
        let waited_out = lingered && got < asked;
        self.may_have_missed = !came_alone && !waited_out && (self.may_have_missed || rings > 0);
        self.wanted = match got {
            _ if came_alone => 0,
            _ if got == asked => self.wanted.max(2 * got).max(behind),
            _ => 2 * got,
        }
        .min(LARGEST_PULL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Pulled = Pulled { rings: 1, asked: 1, lingered: true, got: 1, behind: 0 };

    fn after(pulls: &[(u64, Pulled)]) -> Pace {
        let (mut pace, start) = (Pace::default(), Instant::now());
        for (millis, pulled) in pulls {
            pace.next();
            pace.note(*pulled, start + Duration::from_millis(*millis));
        }
        pace
    }

    #[test]
    fn only_a_call_that_came_alone_gets_no_second_pull() {
        assert_eq!(after(&[(0, ONE), (100, ONE)]).next(), Step::Rest);
        assert_eq!(after(&[(0, ONE), (5, ONE)]).next(), Step::Pull(2));
        assert_eq!(after(&[(0, Pulled { rings: 2, ..ONE })]).next(), Step::Pull(2));
        assert_eq!(after(&[(0, Pulled { behind: 5000, ..ONE })]).next(), Step::Pull(LARGEST_PULL));
    }

    #[test]
    fn a_ring_that_no_pull_waited_out_gets_one_more_look() {
        let empty = Pulled { got: 0, lingered: false, ..ONE };
        assert_eq!(after(&[(0, empty)]).next(), Step::LookAgain);
        assert_eq!(after(&[(0, empty), (15, Pulled { rings: 0, ..empty })]).next(), Step::Rest);
        assert_eq!(after(&[(0, Pulled { lingered: true, ..empty })]).next(), Step::Rest);
    }
}
