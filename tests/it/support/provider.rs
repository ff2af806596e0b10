//! A scripted model provider on a loopback socket, which speaks all four API modes.
//!
//! It runs on threads of its own, so it serves sync and async tests alike, and a script may block.
//! A request that a real provider would refuse, or a panic in the script, fails the test when the
//! provider is dropped.
//!
//! ```ignore
//! let provider = Provider::start(|request| match request.turn() {
//!     0 => Answer::call("calculator", json!({"a": 1, "b": 2, "operation": "add"})),
//!     _ => Answer::text(format!("It is {}.", request.last())),
//! });
//! ```

mod answer;
mod read;
mod request;
mod server;
mod write;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

pub use answer::Answer;
use petasos::Model;
pub use request::Request;
use server::Server;

pub struct Provider(Arc<Server>);

impl Provider {
    pub fn start(script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        Self(Server::start(Box::new(script)))
    }

    /// Answers by the number of replies that the history holds. The last answer repeats.
    pub fn by_turn(answers: impl IntoIterator<Item = Answer>) -> Self {
        let answers: Vec<_> = answers.into_iter().collect();
        Self::start(move |request| answers[request.turn().min(answers.len() - 1)].clone())
    }

    /// Answers by the number of requests so far. The last answer repeats.
    pub fn in_order(answers: impl IntoIterator<Item = Answer>) -> Self {
        let (answers, count) = (Vec::from_iter(answers), AtomicUsize::new(0));
        Self::start(move |_| {
            answers[count.fetch_add(1, Ordering::SeqCst).min(answers.len() - 1)].clone()
        })
    }

    /// The `base_url` for any API mode.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.0.address)
    }

    /// The model `m` on this provider, with the key `test-key`.
    pub fn model(&self) -> Model {
        Model::at(self.url(), "m").api_key("test-key")
    }

    /// Every request so far, in the order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.0.log.lock().requests.clone()
    }

    #[allow(dead_code, reason = "the soak uses it")]
    pub fn forget_requests(&self) {
        self.0.log.lock().requests.clear();
    }

    /// The most requests that were being answered at one time.
    pub fn most_in_flight(&self) -> usize {
        self.0.log.lock().most_in_flight
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.0.stop();
        let faults = self.0.log.lock().faults.clone();
        if !std::thread::panicking() {
            assert!(faults.is_empty(), "the provider refused requests: {faults:#?}");
        }
    }
}
