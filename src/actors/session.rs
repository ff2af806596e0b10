//! Sessions: each conversation of one continues the history that the last run left.

use serde::{Deserialize, Serialize};

use super::context::RunContext;
use crate::{
    agent::{Machine, settle},
    store::{Keyed, Space},
    types::{Message, Opening, Overtaken, Past, Result, RunId, Scope, Status, digest},
};

const SESSIONS: Space = Space("session");
/// Each is read at every turn, and most are never resumed.
const MOST_OVERTAKEN: usize = 16;
const TAKEN_UP: &str =
    "[This earlier turn was interrupted, and has since gone on. Here it is again.]";

/// The conversations that one thread of a session goes through, newest first. The older one
/// counts if the newer was killed before it recorded anything.
#[derive(Serialize, Deserialize)]
struct Thread(Vec<(RunId, Scope)>);

/// Makes the conversation at `scope` the newest of `thread`, and returns what it continues.
pub(super) async fn join(
    run: &RunContext,
    thread: &[&str],
    scope: &Scope,
    now: &Opening,
) -> Result<Option<Past>> {
    let (keyed, key) = (&*run.workspace.keyed, digest(thread));
    let earlier =
        keyed.get::<Thread>(SESSIONS, &key).await?.map(|stored| stored.value.0).unwrap_or_default();
    let mut links = vec![(run.id.clone(), scope.clone())];
    let mut past = None;
    for (earlier_run, earlier_scope) in
        earlier.into_iter().filter(|(earlier, _)| *earlier != run.id)
    {
        let (machine, known) = replay(run, &earlier_run, &earlier_scope).await?;
        if let Some(then) = machine.opening() {
            let past = past.insert(continued(&machine, then, now));
            for turn in then.past.iter().flat_map(|past| &past.overtaken) {
                catch_up(run, turn, past).await?;
            }
            links.push((earlier_run.clone(), earlier_scope.clone()));
            watch(Overtaken { run: earlier_run, scope: earlier_scope, known }, &machine, past);
            break;
        }
    }
    keyed.put(SESSIONS, &key, &Thread(links)).await?;
    Ok(past)
}

/// A conversation, and the number of its newest entry.
async fn replay(run: &RunContext, id: &RunId, scope: &Scope) -> Result<(Machine, u64)> {
    let entries = run.store.read(id, 0, Some(scope)).await?;
    let machine = Machine::replay(entries.iter().flat_map(|entry| &entry.records));
    Ok((machine, entries.last().map_or(0, |entry| entry.seq)))
}

fn continued(machine: &Machine, then: &Opening, now: &Opening) -> Past {
    let mut past = machine.past();
    // Signed reasoning is bound to all that came before it.
    if then.system != now.system || then.tools != now.tools {
        past.messages.iter_mut().for_each(drop_reasoning);
    }
    past
}

/// Tells the session what a turn did after later ones had overtaken it, such as an approved call.
async fn catch_up(run: &RunContext, turn: &Overtaken, past: &mut Past) -> Result<()> {
    let (machine, newest) = replay(run, &turn.run, &turn.scope).await?;
    let has_news = newest > turn.known && machine.status().is_some();
    if has_news {
        let mut messages = std::mem::take(&mut past.messages);
        let first_new = messages.len();
        messages.push(Message::user(TAKEN_UP));
        messages.extend_from_slice(machine.own_turn());
        messages[first_new..].iter_mut().for_each(drop_reasoning);
        past.messages = settle(messages);
    }
    let known = if has_news { newest } else { turn.known };
    watch(Overtaken { known, ..turn.clone() }, &machine, past);
    Ok(())
}

fn watch(turn: Overtaken, machine: &Machine, past: &mut Past) {
    if machine.opening().is_some() && machine.status() != Some(Status::Completed) {
        past.overtaken.push(turn);
        past.overtaken.drain(..past.overtaken.len().saturating_sub(MOST_OVERTAKEN));
    }
}

fn drop_reasoning(message: &mut Message) {
    if let Message::Assistant(assistant) = message {
        assistant.reasoning = None;
    }
}

/// Ends each thread whose newest run has been pruned.
pub async fn forget_pruned(keyed: &dyn Keyed, is_pruned: impl Fn(&RunId) -> bool) -> Result<()> {
    for thread in keyed.list::<Thread>(SESSIONS, "").await? {
        if thread.value.0.first().is_some_and(|(newest, _)| is_pruned(newest)) {
            keyed.swap_raw(SESSIONS, &thread.key, Some(thread.revision), None).await?;
        }
    }
    Ok(())
}
