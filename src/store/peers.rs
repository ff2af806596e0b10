//! The workers that share each configured rate limit. Outside a fleet there is one.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU32, Ordering},
};

use futures_util::future::BoxFuture;
use tokio_util::sync::DropGuard;

#[derive(Default)]
pub struct Peers {
    others: AtomicU32,
    usher: OnceLock<Arc<dyn Usher>>,
}

/// Hands out places that all workers compete for.
pub trait Usher: Send + Sync {
    /// Waits for one of the `count` seats called `name`. Dropping the guard frees it.
    fn seat(&self, name: &str, count: u32) -> BoxFuture<'static, DropGuard>;
}

impl Peers {
    pub fn count(&self) -> u32 {
        self.others.load(Ordering::Relaxed) + 1
    }

    /// Says whether the count has changed.
    pub fn update(&self, workers: u32, usher: &Arc<dyn Usher>) -> bool {
        self.usher.get_or_init(|| usher.clone());
        let others = workers.saturating_sub(1);
        self.others.swap(others, Ordering::Relaxed) != others
    }

    /// A limit on concurrency that is too small to split is taken in turns.
    pub async fn take_turn(&self, name: &str, concurrency: Option<u32>) -> Option<DropGuard> {
        let count = concurrency.filter(|count| *count < self.count())?;
        Some(self.usher.get()?.seat(name, count.max(1)).await)
    }
}
