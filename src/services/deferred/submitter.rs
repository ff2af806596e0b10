//! Taking each submission of a batch to its end: sending it, finding it, polling it, collecting it.
//!
//! Only the process that has claimed the batch may have one. Each step is stored before the next
//! begins, so it may be dropped at any `await`.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;

use super::{
    accounts::{Account, Accounts, Api, unknown_server},
    outbox::{Outbox, Progress, nonce},
    part::{Next, Requests},
    search::{Found, Search},
    stored::{Part, State, Submission},
    tracked::{FIRST_INTERVAL, Tracked},
};
use crate::{
    model::{BatchError, BatchResult},
    system::instant,
    telemetry,
    types::{ErrorKind, Money, Result},
    wire::{
        ErrorResponse, FaultClass,
        batch::{Answer, Phase, Remote},
    },
};

/// A batch that is being made may take this long to be listed.
const UNLISTED_FOR: Duration = Duration::from_secs(30);
/// Providers keep results for this long at least.
const RESULTS_KEPT_MS: u64 = 29 * 86_400_000;
/// Passing faults in a row that stop the batch: about 20 seconds' worth, and an hour's.
const FEW_FAILURES: u32 = 7;
const MANY_FAILURES: u32 = 70;
/// Likewise, refusals for want of room: seven seconds' worth, and a day's.
const FEW_REFUSALS: u32 = 3;
const MANY_REFUSALS: u32 = 150;

pub struct Submitter {
    outbox: Arc<Outbox>,
    accounts: Accounts,
    patience: Patience,
    abandons: bool,
    tracked: VecDeque<Tracked>,
}

/// What its owner is there for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// For every submission's end.
    Ends,
    /// Only to send what can be sent, and to collect what has ended.
    None,
    /// For the end of each one that is known to be ours, after cancelling it.
    Cancellations,
}

/// Why [`Submitter::next`] has returned.
pub enum Report {
    /// The submission with this id has ended.
    Ended(String),
    /// The outbox has other [`Progress`] to show.
    Progress,
    /// A submission has begun to wait for room at its provider, in these words.
    Refused(String),
}

impl Submitter {
    /// No row may be at work yet, since every stored submission is taken to be closed.
    pub async fn open(outbox: Arc<Outbox>, patience: Patience) -> Result<Self> {
        let stored = outbox.stored.submissions().await?;
        let mut tracked = VecDeque::from_iter(stored.into_iter().map(|it| Tracked::new(it, None)));
        for it in
            tracked.iter_mut().filter(|it| patience == Patience::Cancellations && !it.has_ended())
        {
            it.submission.is_cancelled = true;
            outbox.stored.save_submission(&it.id, &it.submission).await?;
        }
        Ok(Self {
            accounts: Accounts::new(&outbox.models),
            outbox,
            patience,
            abandons: false,
            tracked,
        })
    }

    /// A part that cannot be collected then counts as lost, and is no error.
    pub fn abandoning(self, abandons: bool) -> Self {
        Self { abandons, ..self }
    }

    /// Works until it has something to report. Submissions that had ended before are reported too.
    pub async fn next(&mut self) -> Result<Report> {
        loop {
            let ended = self.tracked.iter().position(Tracked::has_ended);
            if let Some(it) = ended.and_then(|at| self.tracked.remove(at)) {
                return Ok(Report::Ended(it.id));
            }
            if let Some(why) = self.tracked.iter_mut().find_map(|it| it.refusal.take()) {
                return Ok(Report::Refused(why));
            }
            let (closed, next_close) = self.outbox.take_closed(instant());
            for draft in closed {
                drop(draft.writers.write().await);
                // It also comes after the write of any request whose writer was dropped.
                self.outbox.stored.save_submission(&draft.id, &draft.submission).await?;
                let stored = (draft.id.clone(), draft.submission.clone());
                self.tracked.push_back(Tracked::new(stored, Some(draft.model.clone())));
            }
            if self.outbox.report(self.progress()) {
                return Ok(Report::Progress);
            }
            let has_sent = self.has_sent();
            let free =
                self.tracked.iter().enumerate().filter(|(_, it)| !(it.is_crowded_out && has_sent));
            let first = free.map(|(at, it)| (it.due, at)).min();
            let due = first.filter(|(due, _)| *due <= instant());
            if let Some(mut it) = due.and_then(|(_, at)| self.tracked.remove(at)) {
                let advanced = self.advance(&mut it).await;
                self.tracked.push_back(it);
                advanced?;
                continue;
            }
            let changed = self.outbox.changed.notified();
            match first.map(|(due, _)| due).into_iter().chain(next_close).min() {
                Some(time) => drop(tokio::time::timeout_at(time.into(), changed).await),
                None => changed.await,
            }
        }
    }

    /// Cancels each provider's batch that no conversation waits for, and does nothing else.
    pub async fn cancel_unwanted(mut self) -> Result<()> {
        for mut it in std::mem::take(&mut self.tracked) {
            let State::Sent { part, remote } = it.submission.state.clone() else { continue };
            if !self.requests(&it).is_wanted(&part).await? {
                let cancel = async {
                    let (api, found) = self.look_up(&it, &remote).await?;
                    self.cancel_if_due(&mut it, &api, &found, &part).await
                };
                cancel.await.map_err(|error| it.stopped_by(error))?;
            }
        }
        Ok(())
    }

    /// Leaves out the one that is being advanced.
    fn has_sent(&self) -> bool {
        self.tracked.iter().any(Tracked::is_with_provider)
    }

    fn progress(&self) -> Progress {
        let has_sent = self.has_sent();
        let is_waiting = |it: &Tracked| {
            let is_unconfirmed = matches!(it.submission.state, State::Sending { .. });
            (it.is_waiting || (it.is_crowded_out && has_sent))
                && (self.patience != Patience::Cancellations || is_unconfirmed)
        };
        match self.tracked.iter().all(is_waiting) {
            true if self.tracked.is_empty() => Progress::Done,
            true => Progress::Waiting,
            false => Progress::Busy,
        }
    }

    async fn advance(&self, it: &mut Tracked) -> Result<()> {
        (it.is_waiting, it.is_crowded_out) = (false, false);
        let stepped = match it.submission.state.clone() {
            State::Unsent => self.send(it).boxed().await,
            State::Sending { part, since, strangers } => {
                self.seek(it, part, since, strangers).boxed().await
            }
            State::Sent { part, remote } => self.poll(it, &part, &remote).boxed().await,
            State::Ended { .. } => Ok(()),
        };
        let Err(error) = stepped else {
            // A search that finds nothing leads back to the call that failed.
            if it.is_waiting {
                it.failures = 0;
            }
            return Ok(());
        };
        it.failures += 1;
        let is_patient = self.patience == Patience::Ends && it.is_with_provider();
        let most = if is_patient { MANY_FAILURES } else { FEW_FAILURES };
        if matches!(error, BatchError::Local(_)) || !error.is_transient() || it.failures >= most {
            let error = it.stopped_by(error);
            return match it.part().cloned() {
                Some(part) if self.abandons && error.kind() != ErrorKind::Storage => {
                    self.give_up(it, &part).await
                }
                _ => Err(error),
            };
        }
        tracing::warn!(
            "the batch API of {} failed, and is asked again: {error}",
            it.submission.server
        );
        it.look_later();
        Ok(())
    }

    async fn send(&self, it: &mut Tracked) -> BatchResult<()> {
        let accounts = self.accounts.to_send(&it.submission, it.model.as_deref());
        // Its model has left the batch, so the rows ask whichever they have now.
        it.submission.is_cancelled |= accounts.is_empty();
        // Its holds were made under a larger cap, so the rows ask again under this one.
        it.submission.is_cancelled |= self.outbox.cap.get().is_some_and(|cap| cap.is_overdrawn());
        let part = match self.requests(it).next().await? {
            Next::End(spent) => return Ok(self.end(it, spent).await?),
            Next::Part { through, count } => Part {
                tag: nonce(&self.outbox.system),
                through,
                count,
                at: self.outbox.system.now(),
            },
        };
        let mut outcome = Ok(());
        for account in &accounts {
            outcome = self.create(it, account, &part).await;
            if !outcome.as_ref().is_err_and(BatchError::depends_on_the_key) {
                break;
            }
        }
        match outcome {
            Err(error) if error.class() == FaultClass::Throttled && !it.is_with_provider() => {
                self.wait_for_room(it, error)?;
            }
            Err(error) if error.status() == Some(413) && part.count > 1 => {
                it.submission.most = part.count / 2;
            }
            // Each request then meets the remedy that a live one would, such as its fallback.
            Err(ref error @ BatchError::Response(ref response))
                if !error.is_transient() && !it.is_with_provider() =>
            {
                let refusal =
                    Answer::Error { status: response.status(), body: response.body().into() };
                self.requests(it).answer_all(&part, &refusal).await?;
            }
            outcome => return outcome,
        }
        Ok(())
    }

    /// An owner that would leave must not leave as though the provider had the work.
    fn wait_for_room(&self, it: &mut Tracked, why: BatchError) -> BatchResult<()> {
        match self.patience {
            Patience::None if self.has_sent() => it.wait(),
            Patience::None if it.refusals >= FEW_REFUSALS => return Err(it.stopped_by(why).into()),
            _ => it.back_off(&why),
        }
        Ok(())
    }

    async fn create(&self, it: &mut Tracked, account: &Account, part: &Part) -> BatchResult<()> {
        let (api, listed) = account.call(|api| async move { api.list(None).await }.boxed()).await?;
        let mode = it.submission.mode;
        let upload = api.upload(mode, self.requests(it).lines(part)).await?;
        let newest = listed.batches.first();
        let since = newest.map_or(i64::MIN, |newest| newest.created_at);
        let strangers = listed.batches.iter().filter(|it| it.created_at >= since);
        let strangers = strangers.map(|it| it.id.clone()).collect();
        self.save(it, State::Sending { part: part.clone(), since, strangers }).await?;
        match api.create(mode, upload, &part.tag).await {
            Ok(remote) => {
                tracing::info!(remote, requests = part.count, "submitted a batch to its provider");
                self.save(it, State::Sent { part: part.clone(), remote }).await?;
                it.interval = FIRST_INTERVAL;
                it.wait();
                Ok(())
            }
            Err(error) if error.may_have_had_effect() => Err(error),
            Err(error) => self.save(it, State::Unsent).await.map_err(Into::into).and(Err(error)),
        }
    }

    async fn seek(
        &self,
        it: &mut Tracked,
        part: Part,
        since: i64,
        mut strangers: Vec<String>,
    ) -> BatchResult<()> {
        let (accounts, known) = (self.accounts_to_find(it)?, strangers.len());
        let began = instant();
        let found = Search { part: &part, since, strangers: &mut strangers }.run(&accounts).await?;
        if strangers.len() > known {
            self.save(it, State::Sending { part: part.clone(), since, strangers }).await?;
        }
        let missing_since = it.missing_since.take().unwrap_or_else(instant);
        match found {
            Found::Ours(remote) => self.save(it, State::Sent { part, remote }).await?,
            Found::Perhaps => it.wait(),
            Found::Nothing if began >= missing_since + UNLISTED_FOR => {
                self.save(it, State::Unsent).await?;
            }
            Found::Nothing => {
                it.missing_since = Some(missing_since);
                it.look_later();
                it.due = it.due.min(missing_since + UNLISTED_FOR);
            }
        }
        Ok(())
    }

    async fn poll(&self, it: &mut Tracked, part: &Part, remote: &str) -> BatchResult<()> {
        let is_past_keeping = self.outbox.system.now().saturating_sub(part.at) > RESULTS_KEPT_MS;
        match self.collect(it, part, remote).await {
            Ok(false) => it.wait(),
            Ok(true) => self.save(it, State::Unsent).await?,
            Err(error) if error.status() == Some(404) && is_past_keeping => {
                self.give_up(it, part).await?;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn give_up(&self, it: &mut Tracked, part: &Part) -> Result<()> {
        self.requests(it).answer_all(part, &Answer::Lost).await?;
        self.save(it, State::Unsent).await
    }

    /// Says whether the provider is done with the part.
    async fn collect(&self, it: &mut Tracked, part: &Part, remote: &str) -> BatchResult<bool> {
        let (api, found) = self.look_up(it, remote).await?;
        let refusal = |status, body: &String| Answer::Error { status, body: body.clone() };
        match &found.phase {
            Phase::Working | Phase::Cancelling => {
                return self.cancel_if_due(it, &api, &found, part).await.map(|()| false);
            }
            Phase::Ended { sources, replies } => {
                self.requests(it).download(&api, part, sources, *replies).await?;
                let Submission { most, mode, .. } = it.submission;
                it.refusals = 0;
                it.submission.most = match part.count {
                    // So small a part shows that the queue was full, and not what it can take.
                    1 => mode.limits().requests,
                    count => most.saturating_add(count / 4 + 1),
                };
            }
            Phase::Refused(body) => self.requests(it).answer_all(part, &refusal(400, body)).await?,
            Phase::QueueFull(_) if self.has_sent() => it.is_crowded_out = true,
            Phase::QueueFull(_) if part.count > 1 => it.submission.most = part.count / 2,
            Phase::QueueFull(body) if it.refusals < MANY_REFUSALS => {
                it.back_off(&BatchError::Response(ErrorResponse::new(429, body.as_str())));
            }
            // The request may be too large even for an empty queue.
            Phase::QueueFull(body) => {
                self.requests(it).answer_all(part, &refusal(503, body)).await?
            }
        }
        Ok(true)
    }

    async fn cancel_if_due(
        &self,
        it: &mut Tracked,
        api: &Api,
        found: &Remote,
        part: &Part,
    ) -> BatchResult<()> {
        if found.phase != Phase::Working
            || (!it.submission.is_cancelled && self.requests(it).is_wanted(part).await?)
        {
            return Ok(());
        }
        it.submission.is_cancelled = true;
        self.outbox.stored.save_submission(&it.id, &it.submission).await?;
        match api.cancel(&found.id).await {
            // It has just ended.
            Err(error) if matches!(error.status(), Some(400 | 409)) => Ok(()),
            cancelled => cancelled,
        }
    }

    async fn look_up(&self, it: &Tracked, remote: &str) -> BatchResult<(Api, Remote)> {
        let mut outcome = Err(unknown_server(&it.submission));
        for account in self.accounts.to_find(&it.submission) {
            let get = |api: Api| {
                let remote = remote.to_owned();
                async move { api.get(&remote).await }.boxed()
            };
            outcome = account.call(get).await;
            if !outcome.as_ref().is_err_and(BatchError::depends_on_the_key) {
                break;
            }
        }
        outcome
    }

    async fn end(
        &self,
        it: &mut Tracked,
        spent: BTreeMap<(String, Option<String>), Money>,
    ) -> Result<()> {
        let mut by_ledger = BTreeMap::<_, Money>::new();
        for ((ledger, written), spent) in spent {
            telemetry::runs::budget_charged(written.as_deref(), spent);
            let sum = by_ledger.entry(ledger).or_default();
            *sum = *sum + spent;
        }
        self.outbox.spender.settle(&it.id, &by_ledger).await?;
        self.save(it, State::Ended { start: self.outbox.start.clone() }).await
    }

    async fn save(&self, it: &mut Tracked, state: State) -> Result<()> {
        it.submission.state = state;
        self.outbox.stored.save_submission(&it.id, &it.submission).await
    }

    fn accounts_to_find(&self, it: &Tracked) -> BatchResult<Vec<Account>> {
        let accounts = self.accounts.to_find(&it.submission);
        if accounts.is_empty() { Err(unknown_server(&it.submission)) } else { Ok(accounts) }
    }

    fn requests<'a>(&'a self, it: &'a Tracked) -> Requests<'a> {
        Requests { stored: &self.outbox.stored, id: &it.id, submission: &it.submission }
    }
}
