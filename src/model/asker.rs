//! Who a request is for. A scripted model needs to know, and a prompt does not say.

use std::sync::Arc;

use crate::types::Scope;

tokio::task_local! {
    static ASKER: Asker;
}

/// The conversation that waits for a reply.
#[derive(Clone)]
pub struct Asker {
    pub scope: Scope,
    pub agent: Arc<str>,
}

impl Asker {
    pub fn asks<F: Future>(self, request: F) -> impl Future<Output = F::Output> {
        ASKER.scope(self, request)
    }

    /// `None` in a request that Petasos makes for itself, such as a summary.
    pub fn current() -> Option<Self> {
        ASKER.try_with(Clone::clone).ok()
    }
}
