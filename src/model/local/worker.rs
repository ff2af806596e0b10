//! Long computations on a thread of their own, which stop soon after their future is dropped.

use candle_core::bail;
use tokio::sync::{mpsc, oneshot};

use super::rejected;
use crate::{model::OnDelta, types::Delta, wire::Fault};

/// Runs `work` and passes on what it reports. The thread is not one of tokio's, so that a runtime
/// that shuts down never waits for it.
pub async fn run<T: Send + 'static>(
    on_delta: OnDelta<'_>,
    work: impl FnOnce(&ProgressSink) -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let (reports, mut inbox) = mpsc::unbounded_channel();
    let (finish, outcome) = oneshot::channel();
    std::thread::Builder::new()
        .name("petasos-local".into())
        .spawn(move || drop(finish.send(work(&ProgressSink { reports }))))
        .map_err(|cause| rejected(format!("cannot start the embedded model's thread: {cause}")))?;
    while let Some(report) = inbox.recv().await {
        on_delta(match &report {
            Report::Text(text) => Delta::Text(text),
            Report::Progress { what, done, total } => {
                Delta::Preparing { what, done: *done, total: *total }
            }
        });
    }
    outcome.await.unwrap_or_else(|_| Err(rejected("the embedded model crashed")))
}

/// The worker thread's channel to the future that waits for it.
pub struct ProgressSink {
    reports: mpsc::UnboundedSender<Report>,
}

enum Report {
    Text(String),
    Progress { what: String, done: u64, total: u64 },
}

impl ProgressSink {
    /// Fails once the future has been dropped.
    pub fn still_waiting(&self) -> candle_core::Result<()> {
        if self.reports.is_closed() {
            bail!("cancelled");
        }
        Ok(())
    }

    pub fn text(&self, text: &str) {
        self.report(Report::Text(text.into()));
    }

    pub fn progress(&self, what: &str, done: u64, total: u64) {
        self.report(Report::Progress { what: what.into(), done, total });
    }

    fn report(&self, report: Report) {
        // If the future was dropped, the next `still_waiting` fails.
        let _ = self.reports.send(report);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn dropping_the_future_ends_the_work() {
        let (ended, has_ended) = oneshot::channel();
        let started = tokio::sync::Notify::new();
        let on_delta = |_: Delta<'_>| started.notify_one();
        let work = run(&on_delta, move |sink| {
            sink.text("started");
            while sink.still_waiting().is_ok() {
                std::thread::yield_now();
            }
            ended.send(()).map_err(|()| rejected("nobody listens"))
        });

        tokio::select! {
            _ = work => panic!("the work ended while it was awaited"),
            () = started.notified() => {}
        }

        has_ended.await.unwrap();
    }
}
