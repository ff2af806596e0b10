//! Finding the subagent that a `continue` names: in this run, or in an earlier turn of the session.

use std::sync::Arc;

use crate::{
    journal::Journal,
    services::{
        past::{self, drop_reasoning},
        spec::{ConversationSpec, PriorHistory},
    },
    store::Store,
    tool::Failure,
    types::{Message, Record, Result, RunId, Scope, Status, Suspend},
};

/// Refuses a further turn that cannot be taken. A subagent of an earlier turn is opened anew in
/// this run, with its history.
pub async fn prepare(
    journal: &Journal,
    store: &dyn Store,
    spec: &mut Arc<ConversationSpec>,
) -> Result<(), Failure> {
    let scope = spec.scope.clone();
    let id = scope.name();
    if journal.state(|it| it.opened.contains_key(&scope)) {
        return Ok(());
    }
    let found = in_earlier_turns(store, journal.run().clone(), scope.parent(), id).await;
    let messages = found.map_err(Suspend::Storage)?.ok_or_else(|| {
        Failure::refused(format!(
            "there is no subagent {id:?} to continue, so no task ran. Give an `id` from one of \
             your results, or begin a new one with `agent`"
        ))
    })?;
    Arc::make_mut(spec).prior = PriorHistory::Given(messages);
    Ok(())
}

/// The newest history of the subagent `id` in the stored turns before the one at `parent`.
async fn in_earlier_turns(
    store: &dyn Store,
    mut run: RunId,
    parent: Option<Scope>,
    id: &str,
) -> Result<Option<Vec<Message>>> {
    let (mut parent, mut turn_id) = (parent.unwrap_or_default(), None);
    loop {
        let entries = store.read(&run, 0, Some(&parent)).await?;
        let Some(Record::Opened(start)) = entries.first().and_then(|it| it.records.first()) else {
            return Ok(None);
        };
        if turn_id.is_some() {
            // A later run may have taken the id of a pruned one.
            if start.turn_id != turn_id {
                return Ok(None);
            }
            let own = store.read(&run, 0, Some(&parent.child(id))).await?;
            let records: Vec<_> = own.iter().flat_map(|entry| &entry.records).collect();
            let machine = past::replay(store, records).await?;
            if machine.opening().is_some() {
                let mut messages = machine.past().messages;
                messages.iter_mut().for_each(drop_reasoning);
                return Ok((machine.status() != Some(Status::Cancelled)).then_some(messages));
            }
        }
        let Some(earlier) = start.earlier.clone() else { return Ok(None) };
        (run, parent, turn_id) = (earlier.run, earlier.scope, Some(earlier.id));
    }
}
