//! When a call may start: its order among a reply's calls, and what keeps it from running twice.

use crate::types::{Attempts, Effect, Suspend};

/// What to do about the attempts that the journal has of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallAdmission {
    Run,
    /// Give the model "outcome unknown" as the result.
    TellModel,
    /// Only a person can say whether it is to run again.
    AskPerson,
}

/// What must be durable before an attempt starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commitment {
    Nothing,
    /// All that led to the call, so that it is the same call after a crash.
    Journal,
    /// That, and the record that it has started.
    Intent,
}

pub fn admission(effect: Effect, attempts: Attempts, is_from_a_model: bool) -> CallAdmission {
    match (attempts.is_in_doubt && !effect.is_repeatable(), is_from_a_model) {
        (false, _) => CallAdmission::Run,
        (true, true) => CallAdmission::TellModel,
        (true, false) => CallAdmission::AskPerson,
    }
}

/// A call that has waited `needs_sync`: in a fleet, that reveals if it has lost its run meanwhile.
/// `is_tracked` is for a call that has a `once` key, or of which the journal says that it has not run.
pub fn commitment(effect: Effect, is_tracked: bool, needs_sync: bool) -> Commitment {
    match effect {
        _ if is_tracked => Commitment::Intent,
        Effect::Unsafe => Commitment::Intent,
        Effect::ReadOnly if !needs_sync => Commitment::Nothing,
        Effect::ReadOnly | Effect::Idempotent => Commitment::Journal,
    }
}

/// The open calls of one reply. They run together, but in order where they share a serial key.
#[derive(Debug)]
pub struct CallQueue<T>(Vec<Queued<T>>);

#[derive(Debug)]
struct Queued<T> {
    number: u32,
    call: T,
    serial_key: Option<String>,
    state: State,
}

#[derive(Debug, PartialEq)]
enum State {
    Due,
    /// With `has_news`, a decision has come that the call may have missed.
    Running {
        has_news: bool,
    },
    Parked(Suspend),
}

impl<T> Default for CallQueue<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> CallQueue<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, number: u32, call: T, serial_key: Option<String>) {
        self.0.push(Queued { number, call, serial_key, state: State::Due });
    }

    /// A call that may start now, and from here on counts as running.
    pub fn start_next(&mut self) -> Option<&T> {
        let may_start = |position: &usize| {
            let (earlier, Queued { serial_key, state, .. }) =
                (&self.0[..*position], &self.0[*position]);
            *state == State::Due
                && (serial_key.is_none() || earlier.iter().all(|it| it.serial_key != *serial_key))
        };
        let position = (0..self.0.len()).find(may_start)?;
        self.0[position].state = State::Running { has_news: false };
        Some(&self.0[position].call)
    }

    pub fn end(&mut self, number: u32) -> Option<T> {
        Some(self.0.remove(self.0.iter().position(|it| it.number == number)?).call)
    }

    pub fn park(&mut self, number: u32, why: Suspend) {
        if let Some(Queued { state, .. }) = self.0.iter_mut().find(|it| it.number == number) {
            let has_news = *state == State::Running { has_news: true };
            *state = if has_news { State::Due } else { State::Parked(why) };
        }
    }

    /// Something within the conversation has been decided.
    pub fn wake(&mut self) {
        for Queued { state, .. } in &mut self.0 {
            *state = match state {
                State::Running { .. } => State::Running { has_news: true },
                State::Due | State::Parked(_) => State::Due,
            };
        }
    }

    /// Why no call can go on, if some are parked and none is running.
    pub fn suspension(&self) -> Option<Suspend> {
        let mut reason: Option<Suspend> = None;
        for Queued { state, .. } in &self.0 {
            match state {
                State::Running { .. } => return None,
                State::Parked(why) => {
                    reason =
                        Some(reason.map_or_else(|| why.clone(), |it| it.most_severe(why.clone())));
                }
                State::Due => {}
            }
        }
        reason
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started(queue: &mut CallQueue<u32>) -> Vec<u32> {
        std::iter::from_fn(|| queue.start_next().copied()).collect()
    }

    #[test]
    fn a_parked_call_holds_up_only_those_with_its_serial_key() {
        let mut queue = CallQueue::default();
        for (number, key) in [(0, Some("a")), (1, Some("a")), (2, None)] {
            queue.push(number, number, key.map(String::from));
        }
        assert_eq!(started(&mut queue), [0, 2]);

        queue.park(0, Suspend::Waiting);
        assert_eq!((started(&mut queue), queue.suspension()), (vec![], None));
        queue.end(2);
        assert_eq!(queue.suspension(), Some(Suspend::Waiting));

        queue.wake();
        assert_eq!(started(&mut queue), [0]);
        queue.end(0);
        assert_eq!(started(&mut queue), [1]);
    }

    #[test]
    fn a_decision_that_comes_as_a_call_is_suspended_is_not_missed() {
        let mut queue = CallQueue::default();
        queue.push(0, 0, None);
        started(&mut queue);

        queue.wake();
        queue.park(0, Suspend::Waiting);

        assert_eq!(started(&mut queue), [0]);
    }
}
