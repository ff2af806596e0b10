//! A conversation's past, stored as a reference: to its parent's history, or to the session's turn
//! before and what differs from that.
//!
//! Invariant: each turn that a stored run refers to, however indirectly, can be read. Pruning moves
//! a turn out of its journal before erasing that, and deletes it once nothing refers to it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use futures_util::future::{BoxFuture, try_join_all};
use serde::{Deserialize, Serialize};

use crate::{
    agent::Machine,
    journal::{RunFilter, list_runs},
    store::{KvStore, Namespace, Store},
    types::{
        ConversationStart, EarlierTurn, Entry, Error, InheritedHistory, Message, Record, Result,
        RunId, Scope,
    },
};

/// By the turn's id.
const PRUNED_TURNS: Namespace = Namespace("pruned_turn");
const PAGE: usize = 500;

/// What later turns can refer to of one conversation.
#[derive(Serialize, Deserialize)]
pub struct StoredTurn {
    opening: Arc<ConversationStart>,
    /// The records that make up its own messages, each with the number of its entry.
    records: Vec<(u64, Record)>,
}

#[derive(Serialize, Deserialize)]
struct PrunedTurn<T> {
    session: String,
    /// The id of the turn that it refers to.
    earlier: Option<String>,
    turn: T,
}

impl StoredTurn {
    /// `None` unless `entries`, which are of one scope, open a turn of a session.
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Option<Self> {
        let (mut opening, mut records) = (None, Vec::new());
        for entry in entries {
            for record in &entry.records {
                if let Record::Opened(start) = record {
                    opening = Some(start.clone());
                } else if !is_beside_the_messages(record) {
                    records.push((entry.seq, record.clone()));
                }
            }
        }
        Some(Self { opening: opening.filter(|it| it.turn_id.is_some())?, records })
    }

    /// Its own messages up to entry `through`, as they were before any compression.
    fn messages(&self, through: u64) -> Vec<Message> {
        let records = self.records.iter().take_while(|(seq, _)| *seq <= through);
        let opened = Record::Opened(Arc::default());
        Machine::replay([&opened].into_iter().chain(records.map(|it| &it.1))).messages().to_vec()
    }

    /// `now` less what it shares with this turn, which `then` opened and which is stored at `place`.
    /// `None` where compression has rewritten most of the history, so that the chain ends there.
    pub fn abridge(
        &self,
        (run, scope): (&RunId, &Scope),
        then: &ConversationStart,
        now: &ConversationStart,
    ) -> Option<ConversationStart> {
        let nothing = InheritedHistory::default();
        let (before, past) = (then.past.as_ref().unwrap_or(&nothing), now.past.as_ref()?);
        let through = self.records.last()?.0;
        let mut known = [before.messages.clone(), self.messages(through)].concat();
        let drops_reasoning = known.iter().any(Message::has_reasoning)
            && !past.messages.iter().any(Message::has_reasoning);
        if drops_reasoning {
            known.iter_mut().for_each(drop_reasoning);
        }
        let shared = known.iter().zip(&past.messages).take_while(|(old, new)| old == new).count();
        if shared * 2 < known.len() {
            return None;
        }
        let forgotten = before.seen.keys().filter(|it| !past.seen.contains_key(*it));
        let earlier = EarlierTurn {
            id: self.opening.turn_id.clone()?,
            run: run.clone(),
            scope: scope.clone(),
            through,
            messages: shared,
            drops_reasoning,
            has_new_memo: past.memo != before.memo,
            has_new_tools: now.tools != then.tools,
            forgotten: forgotten.cloned().collect(),
        };
        let mut stored = now.clone();
        let rest = stored.past.as_mut()?;
        rest.messages.drain(..shared);
        rest.seen.retain(|resource, version| before.seen.get(resource) != Some(version));
        if !earlier.has_new_memo {
            rest.memo = Default::default();
        }
        if !earlier.has_new_tools {
            stored.tools.clear();
        }
        stored.past = stored.past.filter(|rest| *rest != nothing);
        Some(ConversationStart { earlier: Some(earlier), ..stored })
    }
}

/// A conversation's machine, from its stored records and the turns that they refer to.
pub async fn replay<'a>(
    store: &dyn Store,
    records: impl IntoIterator<Item = &'a Record>,
) -> Result<Machine> {
    let mut machine = Machine::default();
    for record in records {
        match record {
            Record::Opened(start) if start.earlier.is_some() => {
                machine.apply(&Record::Opened(Arc::new(Box::pin(expand(store, start)).await?)));
            }
            Record::Opened(start) if start.parent.is_some() => {
                machine.apply(&Record::Opened(Arc::new(with_parents_history(store, start).await?)));
            }
            whole => machine.apply(whole),
        }
    }
    Ok(machine)
}

/// `stored` in full, with the history of the parent that it refers to.
pub fn with_parents_history<'a>(
    store: &'a dyn Store,
    stored: &'a ConversationStart,
) -> BoxFuture<'a, Result<ConversationStart>> {
    Box::pin(async move {
        let mut whole = stored.clone();
        let Some(parent) = whole.parent.take() else { return Ok(whole) };
        let entries = store.read(&parent.run, 0, Some(&parent.scope)).await?;
        let mut records: Vec<_> = entries.iter().flat_map(|entry| &entry.records).collect();
        let reply = records.iter().position(|record| {
            matches!(record, Record::Replied(it)
                if (it.first_call..).take(it.message.calls.len()).any(|call| call == parent.call))
        });
        records.truncate(reply.ok_or_else(|| {
            Error::storage(format!("the history of {} is missing", parent.scope))
        })?);
        let mut past = replay(store, records).await?.past();
        // It stands for the reply that was cut off here, and the stored message replaces it.
        past.messages.pop();
        past.messages.iter_mut().for_each(drop_reasoning);
        past.messages.extend(whole.past.take().unwrap_or_default().messages);
        Ok(ConversationStart { past: Some(past), ..whole })
    })
}

async fn expand(store: &dyn Store, start: &ConversationStart) -> Result<ConversationStart> {
    let (mut chain, mut ids, mut next) = (Vec::new(), HashSet::new(), start.earlier.clone());
    while let Some(earlier) = next {
        let turn = read(store, &earlier).await?.filter(|_| ids.insert(earlier.id.clone()));
        let turn = turn.ok_or_else(|| {
            Error::storage(format!("the session's earlier turn in run {} is missing", earlier.run))
        })?;
        next = turn.opening.earlier.clone();
        chain.push((turn.messages(earlier.through), turn.opening));
    }
    let mut whole = ConversationStart::default();
    for (messages, opening) in chain.into_iter().rev() {
        whole = inherit(whole, &opening);
        whole.past.get_or_insert_default().messages.extend(messages);
    }
    Ok(inherit(whole, start))
}

/// `stored` in full, given the turn before it with that turn's own messages.
fn inherit(before: ConversationStart, stored: &ConversationStart) -> ConversationStart {
    let mut whole = stored.clone();
    let Some(earlier) = whole.earlier.take() else { return whole };
    let (mut past, rest) = (before.past.unwrap_or_default(), whole.past.unwrap_or_default());
    past.messages.truncate(earlier.messages);
    if earlier.drops_reasoning {
        past.messages.iter_mut().for_each(drop_reasoning);
    }
    past.messages.extend(rest.messages);
    earlier.forgotten.iter().for_each(|resource| drop(past.seen.remove(resource)));
    past.seen.extend(rest.seen);
    let memo = if earlier.has_new_memo { rest.memo } else { past.memo };
    let tools = if earlier.has_new_tools { whole.tools } else { before.tools };
    let past = InheritedHistory { messages: past.messages, memo, seen: past.seen, ..rest };
    ConversationStart { past: Some(past), tools, ..whole }
}

async fn read(store: &dyn Store, earlier: &EarlierTurn) -> Result<Option<StoredTurn>> {
    let entries = store.read(&earlier.run, 0, Some(&earlier.scope)).await?;
    // A later run may have taken the id of a pruned one.
    match StoredTurn::of(&entries) {
        Some(turn) if turn.opening.turn_id.as_ref() == Some(&earlier.id) => Ok(Some(turn)),
        _ => {
            let pruned = store.kv().get::<PrunedTurn<_>>(PRUNED_TURNS, &earlier.id).await?;
            Ok(pruned.map(|stored| stored.value.turn))
        }
    }
}

/// Keeps the turns in a run of `session` whose journal is about to be erased.
pub async fn keep_turns(kv: &dyn KvStore, session: &str, entries: &[Entry]) -> Result<()> {
    let mut scopes = BTreeMap::<_, Vec<_>>::new();
    entries.iter().for_each(|entry| scopes.entry(&entry.scope).or_default().push(entry));
    let turns: Vec<_> = scopes.into_values().filter_map(StoredTurn::of).collect();
    let keep = |turn: StoredTurn| async move {
        let id = turn.opening.turn_id.clone().unwrap_or_default();
        let earlier = turn.opening.earlier.as_ref().map(|it| it.id.clone());
        kv.put(PRUNED_TURNS, &id, &PrunedTurn { session: session.into(), earlier, turn }).await
    };
    try_join_all(turns.into_iter().map(keep)).await.map(drop)
}

/// Deletes the pruned turns that no stored run refers to. A session that is at work is left for
/// the next time, since its newest reference may not be durable yet.
pub async fn forget_unreferenced(store: &dyn Store) -> Result<()> {
    let kv = store.kv();
    let mut sessions = pruned_turns(&*kv).await?;
    let names: Vec<_> = sessions.keys().map(|it| (it.clone(), claim_name(it))).collect();
    let claims = try_join_all(names.iter().map(|(_, name)| store.claim(name))).await?;
    for ((session, _), _) in names.iter().zip(&claims).filter(|(_, claim)| claim.is_none()) {
        sessions.remove(session);
    }
    let mut after = String::new();
    while !sessions.is_empty() {
        let page = list_runs(&*kv, RunFilter::All, &after, PAGE).await?;
        let Some(last) = page.last() else { break };
        after = last.key();
        for run in &page {
            if let Some(turns) = run.session.as_ref().and_then(|it| sessions.get_mut(it)) {
                spare_referenced(turns, &store.read(&run.id, 0, None).await?);
            }
        }
    }
    // Another pruning may have moved a turn meanwhile, so that its references were not seen.
    for (session, turns) in pruned_turns(&*kv).await? {
        if let Some(unreferenced) = sessions.get_mut(&session)
            && is_any_still_needed(&turns, unreferenced)
        {
            unreferenced.clear();
        }
    }
    let ids: Vec<_> = sessions.values().flat_map(HashMap::keys).collect();
    try_join_all(ids.into_iter().map(|id| kv.remove(PRUNED_TURNS, id))).await?;
    try_join_all(claims.iter().flatten().map(|claim| claim.log.release())).await.map(drop)
}

/// The name under which the one run of `session` that is at work claims it.
pub fn claim_name(session: &str) -> RunId {
    RunId::reserved("session", session)
}

/// The ids of one session's pruned turns, each with that of the turn which it refers to.
type References = HashMap<String, Option<String>>;

async fn pruned_turns(kv: &dyn KvStore) -> Result<HashMap<String, References>> {
    let (mut sessions, mut after) = (HashMap::<_, References>::new(), String::new());
    loop {
        let page = kv.page::<PrunedTurn<serde::de::IgnoredAny>>(PRUNED_TURNS, "", &after, PAGE);
        let page = page.await?;
        let Some(last) = page.last() else { return Ok(sessions) };
        after = last.key.clone();
        for stored in page {
            let PrunedTurn { session, earlier, .. } = stored.value;
            sessions.entry(session).or_default().insert(stored.key, earlier);
        }
    }
}

fn spare_referenced(turns: &mut References, entries: &[Entry]) {
    for record in entries.iter().flat_map(|entry| &entry.records) {
        if let Record::Opened(start) = record {
            // Its own turn is here too while its run is being erased.
            for first in start.turn_id.iter().chain(start.earlier.as_ref().map(|it| &it.id)) {
                let mut next = Some(first.clone());
                while let Some(id) = next {
                    next = turns.remove(&id).flatten();
                }
            }
        }
    }
}

/// Whether a turn that is to stay refers to one that is to go.
fn is_any_still_needed(all: &References, unreferenced: &References) -> bool {
    let mut staying = all.iter().filter(|(id, _)| !unreferenced.contains_key(*id));
    staying.any(|(_, earlier)| earlier.as_ref().is_some_and(|id| unreferenced.contains_key(id)))
}

/// Compression is left out because its positions count the past's messages too.
fn is_beside_the_messages(record: &Record) -> bool {
    matches!(
        record,
        Record::Compressed(_)
            | Record::ReasoningDropped
            | Record::Closed(_)
            | Record::Told { .. }
            | Record::Held(_)
            | Record::Spent { .. }
            | Record::Observed { .. }
            | Record::StateWritten { .. }
    )
}

pub fn drop_reasoning(message: &mut Message) {
    if let Message::Assistant(assistant) = message {
        assistant.reasoning = None;
    }
}
