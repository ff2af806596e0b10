//! Whose turn it is. Pure: runs go in the order of arrival, so many at a time, and those of one
//! session one after another.

use std::collections::{HashMap, VecDeque};

use crate::types::RunId;

pub struct Line {
    /// How many runs may work at once.
    width: usize,
    working: usize,
    places: HashMap<RunId, Place>,
    /// The runs that lack only a free slot.
    ready: VecDeque<RunId>,
    /// Each session's runs in order. Its first is ready or working.
    sessions: HashMap<String, VecDeque<RunId>>,
}

struct Place {
    session: Option<String>,
    is_working: bool,
}

impl Line {
    pub fn new(width: usize) -> Self {
        let (working, places, ready, sessions) = Default::default();
        Self { width, working, places, ready, sessions }
    }

    /// Says whether the run is new to the line.
    pub fn join(&mut self, id: &RunId, session: Option<String>) -> bool {
        if self.places.contains_key(id) {
            return false;
        }
        let fellows = session.clone().map(|session| self.sessions.entry(session).or_default());
        if fellows.as_ref().is_none_or(|fellows| fellows.is_empty()) {
            self.ready.push_back(id.clone());
        }
        fellows.into_iter().for_each(|fellows| fellows.push_back(id.clone()));
        self.places.insert(id.clone(), Place { session, is_working: false });
        true
    }

    /// A run that may start now. It counts as working until it leaves.
    pub fn call_next(&mut self) -> Option<RunId> {
        let id = self.ready.pop_front_if(|_| self.working < self.width)?;
        self.places.get_mut(&id)?.is_working = true;
        self.working += 1;
        Some(id)
    }

    pub fn leave(&mut self, id: &RunId) {
        let Some(Place { session, is_working }) = self.places.remove(id) else { return };
        if is_working {
            self.working -= 1;
        } else {
            self.ready.retain(|other| other != id);
        }
        let Some(session) = session else { return };
        let Some(fellows) = self.sessions.get_mut(&session) else { return };
        if fellows.pop_front_if(|first| first == id).is_some() {
            self.ready.extend(fellows.front().cloned());
        } else {
            fellows.retain(|other| other != id);
        }
        if fellows.is_empty() {
            self.sessions.remove(&session);
        }
    }

    pub fn is_queued(&self, id: &RunId) -> bool {
        self.places.get(id).is_some_and(|place| !place.is_working)
    }

    pub fn working(&self) -> usize {
        self.working
    }

    pub fn queued(&self) -> usize {
        self.places.len() - self.working
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn sessions_keep_their_order_and_no_slot_lies_idle(
            width in 1..4usize,
            moves in prop::collection::vec((0..12u8, any::<bool>()), 0..80),
        ) {
            let id = |number: u8| RunId::parse(&number.to_string()).unwrap();
            let session = |number: u8| (number < 9).then(|| (number % 3).to_string());
            let (mut line, mut present, mut working) = (Line::new(width), Vec::new(), Vec::new());
            for (number, joins) in moves {
                if !joins {
                    line.leave(&id(number));
                    present.retain(|other| *other != number);
                    working.retain(|other| *other != id(number));
                } else if line.join(&id(number), session(number)) {
                    present.push(number);
                }
                working.extend(std::iter::from_fn(|| line.call_next()));
                let is_first = |(at, number): &(usize, &u8)| {
                    let own = session(**number);
                    own.is_none() || present[..*at].iter().all(|other| session(*other) != own)
                };
                let free: Vec<_> =
                    present.iter().enumerate().filter(is_first).map(|(_, it)| id(*it)).collect();
                prop_assert!(working.iter().all(|run| free.contains(run)));
                prop_assert_eq!(working.len(), free.len().min(width));
                prop_assert_eq!(line.queued(), present.len() - working.len());
            }
        }
    }
}
