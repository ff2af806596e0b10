//! A function's children. Each works on a task of its own, so that it goes on, and is seen to wait,
//! whether or not the function is polling for its report.

use std::{slice, sync::Arc};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::{
    function::{Function, Loading, over},
    subagents::BoundChild,
};
use crate::{
    services::past,
    tool::{ChildReport, ChildTask, StartedChild},
    types::{Answered, Ending, Error, Observed, Result, Scope},
};

impl Function {
    pub(super) fn start_child(self: Arc<Self>, task: ChildTask) -> Result<StartedChild> {
        self.check()?;
        let child = self.subagents.bind(task).map_err(|it| Error::invalid(it.message))?;
        let scope = child.scope().clone();
        let report = match self.look_up(scope.name()) {
            (_, Some(answer)) => {
                async move { self.unless_ended(self.report_again(child, answer)).await }.boxed()
            }
            (is_repeat, None) => {
                let given_up = CancellationToken::new();
                let work = self.clone().work(child.clone(), is_repeat, given_up.clone());
                let (work, wanted) = (tokio::spawn(work), given_up.drop_guard());
                async move {
                    let _wanted = wanted;
                    let ending = work.await.map_err(Error::failed)??;
                    self.unless_ended(self.report_first(&child, ending)).await
                }
                .boxed()
            }
        };
        Ok(StartedChild { scope, report })
    }

    /// The inner error is why the child could not begin, which is an answer too.
    async fn work(
        self: Arc<Self>,
        child: BoundChild,
        is_repeat: bool,
        given_up: CancellationToken,
    ) -> Result<Result<Ending>> {
        let scope = child.scope().clone();
        let name = scope.name();
        let run = async {
            let _early = self.until_free("start", name).await?;
            if !is_repeat {
                self.record(Observed::Started(name.into()));
            }
            Ok(self.subagents.run_child(child).await.map_err(|it| Error::failed(it.message)))
        };
        self.unless_ended(async {
            tokio::select! {
                biased;
                () = given_up.cancelled() => {}
                result = run => return result,
            }
            self.subagents.give_up(&scope).await;
            Err(over())
        })
        .await
    }

    async fn report_first(
        &self,
        child: &BoundChild,
        ending: Result<Ending>,
    ) -> Result<ChildReport> {
        let _running = self.subagents.keep_running();
        let report = match ending {
            Ok(ending) => Ok(self.report(child, ending).await?),
            Err(refusal) => Err(refusal),
        };
        let endings = report.as_ref().map(|report| slice::from_ref(&report.ending));
        self.answer(child.scope().name(), endings).await;
        report
    }

    async fn report_again(&self, child: BoundChild, answer: Answered) -> Result<ChildReport> {
        let report = async {
            let _loading = Loading::begin(self);
            let ending = match &child {
                BoundChild::Agent(spec) => {
                    self.read_back(slice::from_ref(spec), answer).await?.pop()
                }
                BoundChild::Step { scope, .. } => self.ending_of_step(scope, answer)?,
            };
            self.report(&child, ending.ok_or_else(|| Error::failed("its ending is lost"))?).await
        };
        let report = report.await;
        self.answer_again(child.scope().name()).await?;
        report
    }

    fn ending_of_step(&self, scope: &Scope, mut answer: Answered) -> Result<Option<Ending>> {
        let recorded = || self.journal.state(|it| it.children.get(scope)?.ending(scope).cloned());
        match answer.refusal {
            Some(refusal) => Err(Error::failed(refusal)),
            None => Ok(answer.failures.pop().map(|(_, ending)| ending).or_else(recorded)),
        }
    }

    async fn report(&self, child: &BoundChild, ending: Ending) -> Result<ChildReport> {
        let scope = child.scope();
        let messages = match child {
            BoundChild::Agent(_) => {
                let records = self.journal.replay(scope).await?;
                past::replay(&*self.store, &records).await?.past().messages
            }
            BoundChild::Step { .. } => Vec::new(),
        };
        Ok(self.journal.state(|run| {
            let known = run.children.get(scope);
            ChildReport {
                ending,
                usage: run.usage_of_child(scope),
                errors: known.map(|it| it.errors.clone()).unwrap_or_default(),
                steps: known.map(|it| it.endings_below(scope)).unwrap_or_default(),
                messages,
            }
        }))
    }
}
