//! Where a run asks a person, and learns what was decided.
//!
//! Nobody waits here. Asking returns at once, the asker pauses, and it is started again when there
//! is news for it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    store::{Journal, Keyed, inbox},
    types::{Decision, Pending, Record, Result, Scope},
};

pub struct Desk {
    journal: Arc<Journal>,
    keyed: Arc<dyn Keyed>,
    /// What this run has put in the inbox and not yet taken out.
    posted: Mutex<HashMap<String, Pending>>,
    news: watch::Sender<News>,
}

#[derive(Default)]
struct News {
    has_asked: bool,
    /// Where each decision so far was asked for; `None` if it may concern anyone.
    decided: Vec<Option<Scope>>,
}

/// A point in the desk's news.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(usize);

impl Desk {
    pub fn new(journal: Arc<Journal>, keyed: Arc<dyn Keyed>) -> Self {
        let posted: HashMap<_, _> = journal.progress(|it| {
            it.pending.iter().map(|(id, (_, pending))| (id.clone(), pending.clone())).collect()
        });
        let news = watch::Sender::new(News { has_asked: !posted.is_empty(), decided: Vec::new() });
        Self { journal, keyed, posted: Mutex::new(posted), news }
    }

    /// The decision on `pending`, or `None` if a person has yet to make it.
    pub async fn ask(&self, scope: &Scope, pending: Pending) -> Result<Option<Decision>> {
        if let Some(decision) = inbox::decision(&*self.keyed, &pending.id).await? {
            self.receive(&pending.id, &decision);
            return Ok(Some(decision));
        }
        // Recorded first, so that nobody can decide on something that a crash would forget.
        if self.journal.progress(|it| !it.pending.contains_key(&pending.id)) {
            self.journal.append(scope, vec![Record::Asked(Box::new(pending.clone()))]);
        }
        self.journal.sync().await?;
        self.posted.lock().insert(pending.id.clone(), pending.clone());
        inbox::post(&*self.keyed, &pending).await?;
        self.news.send_if_modified(|news| !std::mem::replace(&mut news.has_asked, true));
        Ok(None)
    }

    /// Takes in the decisions that have been made.
    pub async fn collect(&self) -> Result<()> {
        let open: Vec<String> = self.journal.progress(|it| it.pending.keys().cloned().collect());
        for id in open {
            if let Some(decision) = inbox::decision(&*self.keyed, &id).await? {
                self.receive(&id, &decision);
            }
        }
        self.withdraw_settled().await
    }

    /// Takes what the run no longer waits for out of the inbox.
    pub async fn withdraw_settled(&self) -> Result<()> {
        let is_open = |id: &String| self.journal.progress(|it| it.pending.contains_key(id));
        let settled: Vec<Pending> =
            self.posted.lock().values().filter(|it| !is_open(&it.id)).cloned().collect();
        for pending in settled {
            inbox::withdraw(&*self.keyed, &pending).await?;
            self.posted.lock().remove(&pending.id);
        }
        Ok(())
    }

    pub fn mark(&self) -> Mark {
        Mark(self.news.borrow().decided.len())
    }

    /// Whether something within `scope` was decided after `mark`.
    pub fn has_news(&self, scope: &Scope, mark: Mark) -> bool {
        self.news.borrow().decided[mark.0..]
            .iter()
            .any(|asker| asker.as_ref().is_none_or(|it| scope.contains(it)))
    }

    /// Waits until anything is decided after `mark`.
    pub async fn news_after(&self, mark: Mark) {
        let _ = self.news.subscribe().wait_for(|news| news.decided.len() > mark.0).await;
    }

    pub async fn has_asked(&self) {
        let _ = self.news.subscribe().wait_for(|news| news.has_asked).await;
    }

    fn receive(&self, id: &str, decision: &Decision) {
        self.news.send_if_modified(|news| {
            let asker =
                self.journal.progress(|it| it.pending.get(id).map(|(asker, _)| asker.clone()));
            let Some(asker) = asker else { return false };
            self.journal.append(
                &asker,
                vec![Record::Decided { id: id.into(), decision: decision.clone() }],
            );
            // Calls that share a `once` key share its question, wherever in the run they are.
            let is_shared = matches!(decision, Decision::Done(_) | Decision::NotDone);
            news.decided.push((!is_shared).then_some(asker));
            true
        });
    }
}
