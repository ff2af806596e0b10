//! Sessions: each conversation of one continues the history that the last run left.

use serde::{Deserialize, Serialize};

use super::context::RunContext;
use crate::{
    agent::Machine,
    store::{Keyed, Space},
    types::{Message, Opening, Past, Result, RunId, Scope, digest},
};

const SESSIONS: Space = Space("session");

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
        let entries = run.store.read(&earlier_run, 0, Some(&earlier_scope)).await?;
        let machine = Machine::replay(entries.iter().flat_map(|entry| &entry.records));
        if let Some(then) = machine.opening() {
            past = Some(continued(&machine, then, now));
            links.push((earlier_run, earlier_scope));
            break;
        }
    }
    keyed.put(SESSIONS, &key, &Thread(links)).await?;
    Ok(past)
}

fn continued(machine: &Machine, then: &Opening, now: &Opening) -> Past {
    let mut past = machine.past();
    // Signed reasoning is bound to all that came before it.
    if then.system != now.system || then.tools != now.tools {
        for message in &mut past.messages {
            if let Message::Assistant(assistant) = message {
                assistant.reasoning = None;
            }
        }
    }
    past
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
