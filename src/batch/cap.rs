//! The dollar cap that the rows in one process share.

use std::pin::pin;

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    actors::SharedCap,
    types::{Money, Result},
};

pub struct Cap {
    purse: Mutex<Purse>,
    /// Requests are served in order, so that small ones cannot starve a large one.
    queue: tokio::sync::Mutex<()>,
    settled: Notify,
}

struct Purse {
    unspent: Money,
    held: Money,
}

impl Cap {
    pub fn new(unspent: Money) -> Self {
        let purse = Mutex::new(Purse { unspent, held: Money::ZERO });
        Self { purse, queue: Default::default(), settled: Notify::new() }
    }
}

impl SharedCap for Cap {
    fn hold(&self, least: Money, wanted: Money) -> BoxFuture<'_, Result<Option<Money>>> {
        async move {
            let _turn = self.queue.lock().await;
            loop {
                let mut settled = pin!(self.settled.notified());
                settled.as_mut().enable();
                {
                    let mut purse = self.purse.lock();
                    if purse.unspent < least {
                        return Ok(None);
                    }
                    // Taking less because of others' holds would cut an answer short for nothing.
                    let amount = wanted.min(purse.unspent);
                    if amount <= purse.unspent - purse.held {
                        purse.held = purse.held + amount;
                        return Ok(Some(amount));
                    }
                }
                settled.await;
            }
        }
        .boxed()
    }

    fn settle(&self, held: Money, spent: Money) {
        let mut purse = self.purse.lock();
        (purse.held, purse.unspent) = (purse.held - held, purse.unspent - spent);
        self.settled.notify_waiters();
    }
}
