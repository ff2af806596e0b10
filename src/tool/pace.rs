//! A tool's `rate_limit`: calls start evenly spaced, in order of arrival, and few enough at once.

use std::time::Duration;

use tokio::{
    sync::{Mutex, Semaphore, SemaphorePermit},
    time::Instant,
};

use crate::types::RateLimit;

pub struct Pace {
    slots: Option<Semaphore>,
    gap: Option<Duration>,
    last_start: Mutex<Option<Instant>>,
}

impl Pace {
    pub fn new(limit: &RateLimit) -> Self {
        let slots = |count: u32| Semaphore::new((count as usize).clamp(1, Semaphore::MAX_PERMITS));
        Self {
            slots: limit.concurrency.map(slots),
            gap: limit.rpm.and_then(|rpm| Duration::try_from_secs_f64(60.0 / rpm).ok()),
            last_start: Mutex::new(None),
        }
    }

    /// Waits until an attempt may start. The attempt holds what this returns until it ends.
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        let slot = match &self.slots {
            Some(slots) => slots.acquire().await.ok(),
            None => None,
        };
        if let Some(gap) = self.gap {
            // The lock is the queue: a caller that is dropped while it waits uses up no turn.
            let mut last_start = self.last_start.lock().await;
            if let Some(last) = *last_start {
                tokio::time::sleep(gap.saturating_sub(last.elapsed())).await;
            }
            *last_start = Some(Instant::now());
        }
        slot
    }
}
