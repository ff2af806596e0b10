//! Checking a job and assembling its work, before anything is recorded.

use std::{path::PathBuf, sync::Arc};

use serde_json::{Map, Value, json};

use super::{Job, Message, Runtime, Workflow, job::Subject};
use crate::{
    actors::{Earlier, Work},
    agent::settle,
    store::Space,
    team::{Needs, PLAIN, Team},
    tool::Equipped,
    types::{Error, Limits, Origin, Result, RunId, Start, Turn, User, digest},
    workflow::{Definition, Shape, Snapshot, ToolDef, Variables},
};

/// Each workflow that a run began with, by its digest.
const WORKFLOWS: Space = Space("workflow");
/// The one thread of a session that consists of single turns.
const TURNS: &str = "";

impl Job {
    /// The record that a new run of this job begins with.
    pub(super) fn start(&self) -> Result<Start> {
        let turn = |agent: Option<&str>, prompt: &str| {
            if prompt.trim().is_empty() {
                return Err(Error::invalid("the prompt is empty"));
            }
            let history = (!self.history.is_empty()).then(|| digest_of(&self.history));
            Ok(Some(Turn { agent: agent.map(String::from), prompt: prompt.into(), history }))
        };
        let from = |workflow: &Workflow| {
            (workflow.name().to_string(), Origin::Workflow(workflow.snapshot().1.clone()))
        };
        let ((name, origin), turn) = match &self.subject {
            Subject::Steps(workflow) => (from(workflow), None),
            Subject::Ask { workflow, agent, prompt } => {
                (from(workflow), turn(agent.as_deref(), prompt)?)
            }
            Subject::Agent { agent, prompt } => {
                ((agent.name().into(), Origin::Program), turn(Some(agent.name()), prompt)?)
            }
            Subject::Prompt(prompt) => ((PLAIN.into(), Origin::Plain), turn(None, prompt)?),
            Subject::Code(code) => ((code.name().into(), Origin::Program), None),
            Subject::Stored => {
                return Err(Error::not_found(format!(
                    "there is no run {:?}",
                    self.id.as_deref().unwrap_or_default()
                )));
            }
        };
        if turn.is_none() && (!self.history.is_empty() || self.output.is_some()) {
            return Err(Error::invalid(
                "only a job with a prompt can take a history or an output type",
            ));
        }
        if self.session.is_some() && !self.history.is_empty() {
            return Err(Error::invalid("a job can continue a session or a history, but not both"));
        }
        let (inputs, steps, limits) = match &self.subject {
            Subject::Steps(workflow) => {
                let Definition { steps, budget, .. } = &**workflow.definition();
                (
                    step_inputs(workflow, &self.inputs)?,
                    steps.iter().map(|step| step.name.clone()).collect(),
                    *budget,
                )
            }
            Subject::Ask { workflow, .. } => {
                (turn_inputs(workflow, &self.inputs)?, Vec::new(), workflow.definition().budget)
            }
            _ => (self.inputs.clone(), Vec::new(), Limits::default()),
        };
        Ok(Start {
            name,
            nonce: format!("{:032x}", fastrand::u128(..)),
            origin,
            steps,
            inputs,
            turn,
            workdir: self.canonical_workdir()?,
            limits: self.budget.0.or(limits),
            model: self.model_name.clone(),
            session: self.session.clone(),
            group: self.group.clone(),
        })
    }

    pub(crate) fn workflow(&self) -> Option<&Workflow> {
        match &self.subject {
            Subject::Steps(workflow) | Subject::Ask { workflow, .. } => Some(workflow),
            _ => None,
        }
    }

    pub(super) fn canonical_workdir(&self) -> Result<PathBuf> {
        let given = self.workdir.clone().unwrap_or_else(|| ".".into());
        let refuse = |why: &dyn std::fmt::Display| {
            Error::invalid(format!("cannot work in {}: {why}", given.display()))
        };
        match given.canonicalize() {
            Ok(folder) if folder.to_str().is_none() => Err(refuse(&"its path is not Unicode")),
            Ok(folder) if folder.is_dir() => Ok(folder),
            Ok(_) => Err(refuse(&"it is not a folder")),
            Err(why) => Err(refuse(&why)),
        }
    }
}

impl Runtime {
    pub(super) async fn store_workflow(&self, workflow: &Workflow) -> Result<()> {
        let (snapshot, digest) = workflow.snapshot();
        if !self.0.stored_workflows.contains(digest) {
            self.keyed().put(WORKFLOWS, digest, snapshot).await?;
            self.0.stored_workflows.insert(digest.clone());
        }
        Ok(())
    }

    pub(crate) async fn stored_workflow(&self, digest: &str) -> Result<Snapshot> {
        let stored = self.keyed().get::<Snapshot>(WORKFLOWS, digest).await?;
        stored
            .map(|stored| stored.value)
            .ok_or_else(|| Error::storage(format!("the store lacks the workflow {digest}")))
    }

    /// Makes `job` do what the stored run began to do.
    pub(super) async fn recall(&self, job: &mut Job, id: &RunId, start: &Start) -> Result<()> {
        let prompt = start.turn.as_ref().map(|turn| turn.prompt.to_string());
        job.subject = match &start.origin {
            Origin::Workflow(digest)
                if job.workflow().is_none_or(|given| given.snapshot().1 != *digest) =>
            {
                let snapshot = self.stored_workflow(digest).await?;
                let tools = job.workflow().map(|given| given.tools().to_vec()).unwrap_or_default();
                let workflow =
                    Workflow::read(tools, |names| snapshot.restore_with_current_models(names))?;
                match prompt {
                    Some(prompt) => Subject::Ask {
                        workflow,
                        agent: start.turn.clone().and_then(|it| it.agent),
                        prompt,
                    },
                    None => Subject::Steps(workflow),
                }
            }
            Origin::Plain => Subject::Prompt(prompt.unwrap_or_default()),
            Origin::Program if matches!(job.subject, Subject::Stored) => {
                return Err(Error::invalid(format!(
                    "run {id} was started by a Rust program, which alone has its agents and tools. To \
                     resume it, have that program run the same job with this id"
                )));
            }
            Origin::Workflow(_) | Origin::Program => job.subject.clone(),
        };
        job.model_name = job.model_name.take().or_else(|| start.model.clone());
        Ok(())
    }

    /// Refuses a workflow's job if it could not run with any inputs.
    pub(crate) fn check(&self, job: &Job) -> Result<()> {
        let Some(workflow) = job.workflow() else { return Ok(()) };
        job.canonical_workdir()?;
        let Definition { steps, agents, budget, .. } = &**workflow.definition();
        let has_cap = job.budget.0.or(*budget).cost.is_some() || job.shared_cap.is_some();
        let check = |needs| {
            let team = workflow.team(&self.0, needs, job.model_name.as_deref())?;
            if has_cap { team.check_prices() } else { Ok(()) }
        };
        if steps.is_empty() {
            agents.keys().try_for_each(|agent| check(Needs::Agent(Some(agent.clone()))))
        } else {
            check(Needs::Steps)
        }
    }

    /// Joins the job to its models and tools. All that can be known to be wrong is refused here.
    pub(super) fn work(&self, job: &Job, start: &Start, limits: &Limits) -> Result<Work> {
        let (shared, model) = (&self.0, job.model_name.as_deref());
        let agent = start.turn.as_ref().and_then(|turn| turn.agent.clone());
        let plain = |needs| shared.plain.get(shared, needs, model, || Ok(Default::default()));
        let team = match &job.subject {
            Subject::Steps(workflow) => workflow.team(shared, Needs::Steps, model)?,
            Subject::Ask { workflow, .. } => {
                workflow.team(shared, Needs::Agent(agent.clone()), model)?
            }
            Subject::Agent { agent, .. } => agent.team(shared, model)?,
            Subject::Prompt(_) | Subject::Stored => plain(Needs::Agent(None))?,
            Subject::Code(_) => plain(Needs::Steps)?,
        };
        if limits.cost.is_some() || job.shared_cap.is_some() {
            team.check_prices()?;
        }
        match (&job.subject, &start.turn) {
            (Subject::Code(code), _) => {
                let code = Arc::new(Equipped::new(code.clone().into_inner(), &ToolDef::default())?);
                Ok(Work::Code { team, code })
            }
            (_, Some(turn)) => turn_work(job, team, turn, &start.inputs),
            (_, None) => Ok(Work::Steps(team)),
        }
    }
}

/// Of what the messages say, however a program has stored them meanwhile.
fn digest_of(history: &[Message]) -> String {
    digest(history.iter().map(|it| json!([it.role() as u8, it.text(), it.calls()]).to_string()))
}

fn turn_work(job: &Job, team: Arc<Team>, turn: &Turn, inputs: &Map<String, Value>) -> Result<Work> {
    let role = team.role(turn.agent.as_deref())?;
    if let Some(instructions) = &role.instructions {
        instructions
            .render(&Variables::default().with("inputs", inputs))
            .map_err(Error::invalid)?;
    }
    let earlier = match job.history.as_slice() {
        [] => Earlier::Thread(TURNS.into()),
        history => {
            Earlier::Given(settle(history.iter().map(|message| message.0.clone()).collect()))
        }
    };
    let output = job.output.clone().map(Shape::from_schema).transpose().map_err(Error::invalid)?;
    Ok(Work::Turn {
        team,
        role,
        task: User { text: turn.prompt.clone(), images: Vec::new() },
        earlier,
        output,
    })
}

fn step_inputs(workflow: &Workflow, given: &Map<String, Value>) -> Result<Map<String, Value>> {
    if workflow.definition().steps.is_empty() {
        return Err(Error::invalid(format!(
            "{} has no `steps` to run; ask one of its agents instead",
            workflow.name()
        )));
    }
    workflow.definition().inputs.conform_inputs(given.clone()).map_err(Error::invalid)
}

/// A turn runs no step, so it may leave out the inputs that only steps use.
fn turn_inputs(workflow: &Workflow, given: &Map<String, Value>) -> Result<Map<String, Value>> {
    let mut schema = workflow.input_schema().clone();
    let required =
        schema.as_object_mut().and_then(|schema| schema.remove("required")).unwrap_or_default();
    let lenient = Shape::declared(schema).and_then(|shape| shape.conform_inputs(given.clone()));
    let mut inputs = lenient.map_err(Error::invalid)?;
    let is_required =
        |name: &str| required.as_array().is_some_and(|names| names.iter().any(|it| it == name));
    inputs.retain(|name, _| given.contains_key(name) || !is_required(name));
    Ok(inputs)
}
