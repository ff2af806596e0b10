//! `once` keys: an effect that runs at most once across all the runs and processes of a store.
//!
//! A key is taken by compare-and-swap before the effect starts. It is freed only when the effect
//! certainly did not happen; any doubt goes to a person.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Call, ticket_id};
use crate::{
    actors::context::{Paused, RunContext},
    store::{Keyed, Revision, Space, Stored, inbox, now},
    tool::Cause,
    types::{CallResult, Decision, PendingKind, Result, RunId, Verdict, clip, digest},
};

const ONCE: Space = Space("once");
const LOOK_EVERY: Duration = Duration::from_millis(50);
const QUOTED_CHARS: usize = 500;

#[derive(Clone, Serialize, Deserialize)]
struct Taken {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tool: Option<String>,
    /// A digest of the arguments.
    arguments: String,
    run: RunId,
    /// Names the call within that run.
    call: String,
    /// The id of the question that a doubt about this one attempt raises, in any run.
    ticket: String,
    /// How long its result counts, from when there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lasts_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expires_at: Option<u64>,
    state: State,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Running,
    /// With what happened to it.
    InDoubt(String),
    Done(Box<CallResult>),
}

impl Taken {
    /// A key in doubt never expires: only a person can settle it.
    fn becoming(self, state: State) -> Self {
        let lasts_ms = self.lasts_ms.filter(|_| matches!(state, State::Done(_)));
        Self { state, expires_at: lasts_ms.map(|ms| now().saturating_add(ms)), ..self }
    }

    fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= now())
    }
}

pub(super) async fn perform(call: &Call, key: String) -> Result<CallResult, Paused> {
    let once = Once { call, keyed: &call.run.workspace.keyed, key };
    // The attempt that a call made, or waited for, answers it however long ago that ended.
    let (own, mut awaited) = (call.key("once"), None);
    let mut may_be_forgotten = once.may_have_outlived_its_key();
    loop {
        let stored =
            once.keyed.get::<Taken>(ONCE, &once.key).await.map_err(|error| call.run.fail(error))?;
        let counts = |taken: &Taken| {
            !taken.has_expired() || taken.call == own || awaited.as_ref() == Some(&taken.ticket)
        };
        let outcome = match stored {
            Some(stored) if counts(&stored.value) => {
                awaited = Some(stored.value.ticket.clone());
                may_be_forgotten &= stored.value.call != own;
                once.follow(stored).await?
            }
            _ if std::mem::take(&mut may_be_forgotten) => call.ask_if_done().await?,
            free => once.take(free.map(|expired| expired.revision)).await?,
        };
        if let Some(result) = outcome {
            return Ok(result);
        }
    }
}

/// Deletes the keys that have expired.
pub async fn forget_expired(keyed: &dyn Keyed) -> Result<()> {
    for stored in keyed.list::<Taken>(ONCE, "").await? {
        if stored.value.has_expired()
            && keyed.swap_raw(ONCE, &stored.key, Some(stored.revision), None).await?
        {
            inbox::forget(keyed, &stored.value.ticket).await?;
        }
    }
    Ok(())
}

struct Once<'a> {
    call: &'a Call,
    keyed: &'a Arc<dyn Keyed>,
    key: String,
}

impl Once<'_> {
    /// Like [`Self::follow`], it returns the call's result, or `None` to look at the key again.
    async fn take(&self, expected: Option<Revision>) -> Result<Option<CallResult>, Paused> {
        let call = self.call;
        if let Some(rejection) = call.approval().await? {
            return Ok(Some(rejection));
        }
        call.record_intent().await?;
        let taken = Taken {
            tool: Some(call.tool.name().into()),
            arguments: self.arguments(),
            run: call.run.id.clone(),
            call: call.key("once"),
            ticket: ticket_id(digest([fastrand::u128(..).to_le_bytes()])),
            lasts_ms: self.lifetime_ms(),
            expires_at: None,
            state: State::Running,
        };
        let mut tenure = Tenure::begin(&call.run, &self.key, &taken.ticket);
        if !self.swap(expected, Some(&taken)).await? {
            tenure.is_open = false;
            return Ok(None);
        }
        let (state, result) = match call.invoke().await? {
            Ok(result) => (Some(State::Done(Box::new(result.clone()))), Some(result)),
            Err(failure) if failure.cause == Cause::Failed => (
                Some(State::InDoubt(format!("failed ({})", clip(&failure.message, QUOTED_CHARS)))),
                None,
            ),
            Err(failure) => (None, Some(failure.into_result())),
        };
        settle(&**self.keyed, &self.key, &taken.ticket, state)
            .await
            .map_err(|error| call.run.fail(error))?;
        tenure.is_open = false;
        Ok(result)
    }

    async fn follow(
        &self,
        Stored { value: taken, revision, .. }: Stored<Taken>,
    ) -> Result<Option<CallResult>, Paused> {
        let call = self.call;
        if let State::InDoubt(_) = taken.state {
            // A person may have freed the key while no run was there to see it.
            let decision = inbox::decision(&**self.keyed, &taken.ticket).await;
            if decision.map_err(|error| call.run.fail(error))? == Some(Decision::NotDone) {
                return self.swap(Some(revision), None).await.map(|_| None);
            }
        }
        if let Some(why) = self.mismatch(&taken) {
            return Ok(Some(CallResult::error(Verdict::Failed, why)));
        }
        let state = match &taken.state {
            State::Done(result) => return Ok(Some((**result).clone())),
            State::Running if self.is_under_way(&taken).await? => {
                tokio::time::sleep(LOOK_EVERY).await;
                return Ok(None);
            }
            State::Running => Some(State::InDoubt("was cut off".into())),
            State::InDoubt(what) => match call
                .ask(taken.ticket.clone(), PendingKind::UnknownOutcome, call.doubt(what))
                .await?
            {
                Decision::Done(result) => Some(State::Done(Box::new(CallResult::ok(result)))),
                _ => None,
            },
        };
        self.swap(Some(revision), state.map(|state| taken.becoming(state)).as_ref()).await?;
        Ok(None)
    }

    /// Why this call is no repeat of the one that took the key, whose result is then not its own.
    fn mismatch(&self, taken: &Taken) -> Option<String> {
        let key = &self.key;
        if let Some(other) = taken.tool.as_deref().filter(|it| *it != self.call.tool.name()) {
            return Some(format!("this did not run: `{other}` has used its `once` key {key:?}"));
        }
        (taken.arguments != self.arguments()).then(|| {
            format!("this was already called with other arguments (its key is {key:?}), and runs only once")
        })
    }

    /// Whether an earlier attempt of this call could have ended, and its key expired, by now.
    fn may_have_outlived_its_key(&self) -> bool {
        let age = || now().saturating_sub(self.call.run.journal.progress(|it| it.started_at));
        self.call.starts > 0 && self.lifetime_ms().is_some_and(|lifetime| lifetime <= age())
    }

    fn lifetime_ms(&self) -> Option<u64> {
        let tool = &self.call.tool;
        let lifetime = tool.def().once_for.or_else(|| tool.tool().once_for())?;
        Some(lifetime.as_millis().try_into().unwrap_or(u64::MAX))
    }

    /// This run may hold the key from before a crash, for a call that waits its turn behind this one.
    async fn is_under_way(&self, taken: &Taken) -> Result<bool, Paused> {
        let run = &self.call.run;
        if taken.run == run.id {
            return Ok(run.once_tickets.lock().contains(&taken.ticket));
        }
        run.store.is_claimed(&taken.run).await.map_err(|it| run.fail(it))
    }

    async fn swap(
        &self,
        expected: Option<Revision>,
        taken: Option<&Taken>,
    ) -> Result<bool, Paused> {
        swap(&**self.keyed, &self.key, expected, taken)
            .await
            .map_err(|error| self.call.run.fail(error))
    }

    fn arguments(&self) -> String {
        let mut arguments = (*self.call.arguments).clone();
        arguments.sort_all_objects();
        digest([arguments.to_string()])
    }
}

async fn swap(
    keyed: &dyn Keyed,
    key: &str,
    expected: Option<Revision>,
    taken: Option<&Taken>,
) -> Result<bool> {
    match taken {
        Some(taken) => keyed.swap(ONCE, key, expected, taken).await,
        None => keyed.swap_raw(ONCE, key, expected, None).await,
    }
}

/// Gives the attempt that `ticket` names its end; `None` frees the key.
async fn settle(keyed: &dyn Keyed, key: &str, ticket: &str, state: Option<State>) -> Result<()> {
    while let Some(stored) = keyed.get::<Taken>(ONCE, key).await?
        && stored.value.ticket == ticket
        && !matches!(stored.value.state, State::Done(_))
    {
        let settled = state.clone().map(|state| stored.value.becoming(state));
        if swap(keyed, key, Some(stored.revision), settled.as_ref()).await? {
            break;
        }
    }
    Ok(())
}

/// An attempt under way. It puts the key in doubt if its call is stopped while the run lives on, so
/// that nobody waits for it.
struct Tenure<'a> {
    run: &'a RunContext,
    key: &'a str,
    ticket: &'a str,
    /// The key may still say that the attempt runs.
    is_open: bool,
}

impl<'a> Tenure<'a> {
    fn begin(run: &'a RunContext, key: &'a str, ticket: &'a str) -> Self {
        run.once_tickets.lock().insert(ticket.into());
        Self { run, key, ticket, is_open: true }
    }
}

impl Drop for Tenure<'_> {
    fn drop(&mut self) {
        self.run.once_tickets.lock().remove(self.ticket);
        if self.is_open
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let keyed = self.run.workspace.keyed.clone();
            let (key, ticket) = (self.key.to_owned(), self.ticket.to_owned());
            runtime.spawn(async move {
                settle(&*keyed, &key, &ticket, Some(State::InDoubt("was cut off".into()))).await
            });
        }
    }
}
