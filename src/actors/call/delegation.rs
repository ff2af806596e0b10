//! Running subagents together, each on its own share of the budget.

use std::sync::Arc;

use futures_util::FutureExt;

use super::{Caller, host::CallHost};
use crate::{
    actors::{context::Paused, conversation::Brief, crew::Crew, run::converse},
    budget::Amount,
    team::{Role, Team},
    tool::{Assignment, Failure},
    types::{Ending, Scope, Status, User, digest, legal_tool_name},
};

/// The least that a subagent must be able to read and to write, in tokens.
const LEAST_TOKENS: u64 = 256;

struct Child {
    scope: Scope,
    team: Arc<Team>,
    role: Arc<Role>,
    assignment: Assignment,
}

impl CallHost {
    pub(super) async fn run_children(
        &self,
        assignments: Vec<Assignment>,
    ) -> Result<Vec<Ending>, Failure> {
        let run = &self.call.run;
        let (team, depth) = match &self.call.caller {
            Caller::Agent(engagement) => (&engagement.brief.team, engagement.brief.depth + 1),
            Caller::Step { team, .. } => (team, 0),
        };
        if depth > run.limits.max_depth() {
            let most = run.limits.max_depth();
            return Err(Failure::refused(format!(
                "delegation is limited to a depth of {most}. Do this yourself"
            )));
        }
        let children = assignments
            .into_iter()
            .map(|it| self.child(it, team))
            .collect::<Result<Vec<_>, _>>()?;
        let scopes: Vec<Scope> = children.iter().map(|child| child.scope.clone()).collect();
        // Children that have begun are taken up with whatever is left.
        let has_begun = scopes.iter().any(|scope| run.journal.has_records(scope));
        let least =
            children.iter().map(least_for).filter(|_| !has_begun).fold(Amount::ZERO, Amount::max);
        let Some(_shares) = run.treasury.fund(self.call.scope(), &scopes, least).await else {
            return Err(Failure::refused(format!(
                "the budget cannot fund {} more agents. Delegate fewer tasks, or finish the work yourself",
                scopes.len()
            )));
        };
        let mut crew = Crew::new(&run.desk, usize::MAX);
        for (position, child) in children.iter().enumerate() {
            crew.add(position, child.scope.clone(), move || self.run_child(child, depth).boxed());
        }
        let mut endings = vec![Ending::new(Status::Waiting); children.len()];
        while let Some((position, ending)) = crew.next().await {
            endings[position] = ending;
        }
        if crew.has_paused() { Err(Paused.into_failure()) } else { Ok(endings) }
    }

    async fn run_child(&self, child: &Child, depth: u32) -> Result<Ending, Paused> {
        let run = &self.call.run;
        loop {
            let Child { scope, team, role, assignment } = child;
            let task = User { text: assignment.goal.as_str().into(), images: Vec::new() };
            let inputs = self.call.variables().clone();
            let brief = Brief {
                output: assignment.output.clone(),
                depth,
                ..Brief::new(scope.clone(), team.clone(), role.clone(), task, inputs)
            };
            let began = run.desk.mark();
            match converse(run, brief).await {
                Ok(conclusion) => return Ok(conclusion.ending),
                // A caller that must not run twice cannot be started again, so it waits right here.
                Err(Paused) if !self.may_be_called_again() => match run.pause.get() {
                    Some(ending) => {
                        run.control.halt(ending.clone());
                        return Err(Paused);
                    }
                    None => run.desk.news_after(began).await,
                },
                Err(Paused) => return Err(Paused),
            }
        }
    }

    fn may_be_called_again(&self) -> bool {
        self.call.tool.effect().is_repeatable() && matches!(self.call.once_key(), Ok(None))
    }

    /// A child is named by its task, so a call that runs again finds it in whatever order it asks.
    fn child(&self, assignment: Assignment, own_team: &Arc<Team>) -> Result<Child, Failure> {
        let team = assignment.team.clone().and_then(|team| team.downcast::<Team>().ok());
        let team = team.unwrap_or_else(|| own_team.clone());
        let role = team.role(Some(&assignment.agent)).map_err(Failure::refused)?;
        if self.call.run.treasury.has_dollar_cap() {
            team.check_prices().map_err(Failure::refused)?;
        }
        let task = digest([&assignment.agent, &assignment.goal]);
        let mut delegated = self.delegated.lock();
        let repeats = delegated.entry(task.clone()).or_default();
        *repeats += 1;
        let name = digest([task, format!("{} {repeats}", self.call.number)]);
        let scope =
            self.call.scope().child(format!("{}.{}", legal_tool_name(&role.name), &name[..10]));
        Ok(Child { scope, team, role, assignment })
    }
}

fn least_for(child: &Child) -> Amount {
    let model = &child.role.model;
    let input = LEAST_TOKENS + child.assignment.goal.len() as u64;
    let output = model.configured_max_tokens().unwrap_or(LEAST_TOKENS);
    Amount {
        iterations: 1,
        tokens: input + output,
        cost: model.pricing().unwrap_or_default().ceiling(input, output),
    }
}
