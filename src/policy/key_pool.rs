//! Which of a model's keys to use. A refused key rests, and then is tried again.

use std::time::{Duration, Instant};

const REST: Duration = Duration::from_secs(30);

/// Keys are known by their position.
#[derive(Clone, Debug)]
pub struct KeyPool {
    resting_until: Vec<Option<Instant>>,
    /// The key that worked last. It stays in use, as prompt caches belong to an account.
    current: usize,
}

impl KeyPool {
    pub fn new(keys: usize) -> Self {
        Self { resting_until: vec![None; keys], current: 0 }
    }

    /// The best key outside `tried`. A resting one is better than none.
    pub fn pick(&self, tried: &[usize], now: Instant) -> Option<usize> {
        let in_turn = (self.current..self.resting_until.len()).chain(0..self.current);
        in_turn.filter(|key| !tried.contains(key)).min_by_key(|key| self.is_resting(*key, now))
    }

    pub fn has_fresh_key(&self, now: Instant) -> bool {
        (0..self.resting_until.len()).any(|key| !self.is_resting(key, now))
    }

    pub fn worked(&mut self, key: usize) {
        if let Some(until) = self.resting_until.get_mut(key) {
            *until = None;
            self.current = key;
        }
    }

    pub fn refused(&mut self, key: usize, now: Instant) {
        if let Some(until) = self.resting_until.get_mut(key) {
            *until = Some(now + REST);
        }
    }

    fn is_resting(&self, key: usize, now: Instant) -> bool {
        self.resting_until.get(key).copied().flatten().is_some_and(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_that_worked_stays_in_use_after_a_refused_one_has_rested() {
        let (mut pool, now) = (KeyPool::new(3), Instant::now());
        pool.refused(0, now);
        assert_eq!(pool.pick(&[], now), Some(1));
        pool.worked(1);
        assert_eq!(pool.pick(&[], now + REST), Some(1));
    }

    #[test]
    fn a_resting_key_is_a_last_resort_and_no_key_is_tried_twice() {
        let (mut pool, now) = (KeyPool::new(1), Instant::now());
        pool.refused(0, now);
        assert!(!pool.has_fresh_key(now) && pool.has_fresh_key(now + REST));
        assert_eq!((pool.pick(&[], now), pool.pick(&[0], now)), (Some(0), None));
    }
}
