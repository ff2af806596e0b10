//! Which directory each part of a run works in, and the life of an isolated agent's copy.
//!
//! A copy belongs to a scope, and all that lies within that scope works in it. A step's agent has
//! its copy at the step, so that the step's checks run there before the step merges it.

use std::{collections::HashMap, io, sync::Arc};

use parking_lot::Mutex;

use super::{
    scope_locks::{ScopeGuard, ScopeLocks},
    spec::ConversationSpec,
};
use crate::{
    agent::{Machine, Next},
    isolation::{Conflict, Prepared, RunCopies, WorkingCopy},
    journal::Journal,
    tool::{FolderLock, Workspace, blocking},
    types::{CopyState, Ending, Isolation, MergeResult, Record, Scope, Status, Suspend},
};

/// Of a merge whose files something else changes while it is made.
const MAX_TRIES: u32 = 5;
const MAX_NAMED: usize = 50;

pub struct Copies {
    journal: Arc<Journal>,
    locks: Arc<ScopeLocks>,
    /// The run's own.
    workspace: Arc<Workspace>,
    /// Those of the copies, by their owners.
    workspaces: Mutex<HashMap<Scope, Arc<Workspace>>>,
}

/// A copy whose target is locked.
struct Locked {
    copy: WorkingCopy,
    _target: FolderLock,
    _owner: Arc<ScopeGuard>,
}

enum CopyError {
    Disk(io::Error),
    Suspended(Suspend),
}

impl From<io::Error> for CopyError {
    fn from(why: io::Error) -> Self {
        Self::Disk(why)
    }
}

impl Copies {
    pub fn new(journal: Arc<Journal>, locks: Arc<ScopeLocks>, workspace: Arc<Workspace>) -> Self {
        let copies = Self { journal, locks, workspace, workspaces: Mutex::default() };
        // A kill may have come between a merge's end and its copy's removal.
        for (owner, state) in copies.journal.state(|it| it.copies.clone()) {
            if state == CopyState::Merged {
                let _ = copies.copy_of(&owner).remove();
            }
        }
        copies
    }

    /// Where a call at `scope` works.
    pub fn workspace(&self, scope: &Scope) -> Arc<Workspace> {
        let owner = self.journal.state(|it| match it.copies.is_empty() {
            true => None,
            false => scope.ancestors().find(|scope| it.copies.get(scope) == Some(&CopyState::Open)),
        });
        let Some(owner) = owner else { return self.workspace.clone() };
        let work = self.copy_of(&owner).work();
        let mut workspaces = self.workspaces.lock();
        workspaces.entry(owner).or_insert_with(|| Arc::new(self.workspace.in_copy(work))).clone()
    }

    /// Where `owner`'s copy is, if it has one that is not merged.
    pub fn path(&self, owner: &Scope) -> Option<String> {
        (self.state(owner) == Some(CopyState::Open))
            .then(|| self.copy_of(owner).work().display().to_string())
    }

    /// Whether a conversation's moves must go through [`Self::revise`].
    pub fn concerns(&self, spec: &ConversationSpec) -> bool {
        spec.agent.settings.isolate || self.state(spec.copy_owner()).is_some()
    }

    /// Gives a conversation its copy before it works, and merges that before it completes.
    pub async fn revise(
        &self,
        spec: &ConversationSpec,
        machine: &Machine,
        next: Next,
    ) -> Result<Next, Suspend> {
        let (owner, records) = match next {
            Next::Ask | Next::Call => {
                let failure = self.enter(spec.copy_owner()).await?;
                return Ok(failure.map_or(next, |why| Next::Done(Ending::failed(why))));
            }
            Next::Record(records) if spec.step.is_none() => (&spec.scope, records),
            next => return Ok(next),
        };
        let ([Record::Closed(ending)], Some(copy)) = (&records[..], self.path(owner)) else {
            return Ok(Next::Record(records));
        };
        // A person's message gives it one more turn, and none is accepted during the merge.
        if !self.journal.begin_closing(owner) {
            return Ok(Next::Record(records));
        }
        let ending = match ending.status {
            Status::Completed => match self.merge(owner).await? {
                MergeResult::Done => return Ok(Next::Record(records)),
                MergeResult::Conflict { files, advice } => match machine.after_conflict(advice) {
                    Some(nudge) => return Ok(Next::Record(vec![nudge])),
                    None => Ending::failed(MergeResult::given_up(&files)),
                },
                MergeResult::Failed(why) => Ending::failed(why),
            },
            _ => Ending::clone(ending),
        };
        Ok(Next::Record(vec![Record::Closed(Box::new(ending.with_copy(&copy)))]))
    }

    /// Merges `owner`'s copy into what it is a copy of, and removes it.
    pub async fn merge(&self, owner: &Scope) -> Result<MergeResult, Suspend> {
        let mut tries = 1;
        loop {
            match self.try_merge(owner).await {
                Ok(merged) => return Ok(merged),
                Err(CopyError::Suspended(why)) => return Err(why),
                Err(CopyError::Disk(why)) => {
                    if why.kind() != io::ErrorKind::Interrupted || tries == MAX_TRIES {
                        return Ok(MergeResult::Failed(format!(
                            "its changes cannot be merged: {why}"
                        )));
                    }
                    tries += 1;
                }
            }
        }
    }

    async fn try_merge(&self, owner: &Scope) -> Result<MergeResult, CopyError> {
        let guard = self.guard(owner).await;
        if self.state(owner) != Some(CopyState::Open) {
            return Ok(MergeResult::Done);
        }
        let copy = self.copy_of(owner);
        let locked = Locked::new(copy.lock_to_merge().await?, copy, &guard);
        let files = match locked.run(WorkingCopy::prepare).await? {
            Prepared::Conflicts(conflicts) => return Ok(describe(&conflicts)),
            Prepared::Merged(files) => files,
            Prepared::Staged => {
                self.record(owner, Isolation::Merging);
                self.sync().await?;
                locked.run(WorkingCopy::commit).await?
            }
        };
        drop(locked);
        self.close(owner, files, guard).await?;
        Ok(MergeResult::Done)
    }

    /// Says why `owner` can have no copy, if it cannot.
    async fn enter(&self, owner: &Scope) -> Result<Option<String>, Suspend> {
        match self.try_enter(owner).await {
            Ok(()) => Ok(None),
            Err(CopyError::Suspended(why)) => Err(why),
            Err(CopyError::Disk(why)) => {
                Ok(Some(format!("it cannot work in a copy of its own: {why}")))
            }
        }
    }

    async fn try_enter(&self, owner: &Scope) -> Result<(), CopyError> {
        let (guard, copy) = (self.guard(owner).await, self.copy_of(owner));
        // Work that follows a merge which a kill cut short must not count as merged with it.
        if self.state(owner) == Some(CopyState::Open) && copy.may_be_merged() {
            let locked = Locked::new(copy.lock_to_merge().await?, copy.clone(), &guard);
            if let Some(files) = locked.run(WorkingCopy::merged).await? {
                drop(locked);
                self.close(owner, files, guard.clone()).await?;
            }
        }
        if self.state(owner) == Some(CopyState::Open) {
            return Ok(copy.check_is_there()?);
        }
        let path = copy.work().display().to_string();
        Locked::new(copy.lock_to_make().await?, copy, &guard).run(WorkingCopy::make).await?;
        self.record(owner, Isolation::Copied { path });
        Ok(())
    }

    /// Until the record is durable, the copy is the only proof that it was merged.
    async fn close(
        &self,
        owner: &Scope,
        files: Vec<String>,
        guard: Arc<ScopeGuard>,
    ) -> Result<(), CopyError> {
        self.record(owner, Isolation::Merged { files });
        self.workspaces.lock().remove(owner);
        self.sync().await?;
        let copy = self.copy_of(owner);
        // What cannot be removed is left for `prune`.
        blocking(move || drop((copy.remove(), guard))).await;
        Ok(())
    }

    /// Work on the disk outlives a killed actor, and its successor must wait for it.
    async fn guard(&self, owner: &Scope) -> Arc<ScopeGuard> {
        self.locks.lock(&owner.child(".copy")).await
    }

    fn copy_of(&self, owner: &Scope) -> WorkingCopy {
        let Workspace { workdir, home, .. } = &*self.workspace;
        let target = self.workspace(&owner.parent().unwrap_or_default());
        let key = self.journal.key(owner, "copy");
        RunCopies::new(home, self.journal.run()).get(&key, workdir, &target.workdir)
    }

    fn state(&self, owner: &Scope) -> Option<CopyState> {
        self.journal.state(|it| it.copies.get(owner).copied())
    }

    fn record(&self, owner: &Scope, what: Isolation) {
        self.journal.append(owner, vec![Record::Isolation(what)]);
    }

    async fn sync(&self) -> Result<(), CopyError> {
        self.journal.sync().await.map_err(|why| CopyError::Suspended(Suspend::Storage(why)))
    }
}

impl Locked {
    fn new(target: FolderLock, copy: WorkingCopy, owner: &Arc<ScopeGuard>) -> Arc<Self> {
        Arc::new(Self { copy, _target: target, _owner: owner.clone() })
    }

    /// The work keeps the locks until it ends, even if this future is dropped.
    async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: fn(&WorkingCopy) -> io::Result<T>,
    ) -> io::Result<T> {
        let locked = self.clone();
        blocking(move || work(&locked.copy)).await
    }
}

fn describe(conflicts: &[Conflict]) -> MergeResult {
    let named = &conflicts[..conflicts.len().min(MAX_NAMED)];
    let more = conflicts.len() - named.len();
    let more = (more > 0).then(|| format!("and {more} more"));
    let line = |Conflict { path, beside }: &Conflict| match beside {
        None => format!("{}: both versions are in it, between markers", path.display()),
        Some(file) => format!(
            "{}: this is your version, and theirs is in {}. Delete that once you have chosen",
            path.display(),
            file.display()
        ),
    };
    let lines: Vec<_> = named.iter().map(line).chain(more.clone()).collect();
    let files: Vec<_> = named.iter().map(|it| it.path.display().to_string()).chain(more).collect();
    let advice = format!(
        "Your changes are not merged yet: they conflict with changes that others made meanwhile. \
         Your files now include theirs, and these need your decision:\n- {}\n\n\
         Read each again. Between `<<<<<<< ours` and `=======` are your lines, and from there to \
         `>>>>>>> theirs` the others'; an empty side was deleted. Keep what both meant, remove the \
         markers, and answer again in full.",
        lines.join("\n- ")
    );
    MergeResult::Conflict { files: files.join(", "), advice }
}
