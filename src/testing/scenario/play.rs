//! Running one scenario.

use std::sync::Arc;

use super::{Finding, Scenario, stubs::Stage, understudy::scripted_model};
use crate::{
    runtime::{Budget, Job, Outcome, Runtime, Subject, Workflow},
    store::Progress,
    types::{Error, Limits, Result, RunId, Status},
};

const RUN_ID: &str = "scenario";

impl Scenario {
    /// How the run differed from the scenario; nothing if it passes. `model` replaces the default
    /// model of a scenario whose models are real.
    pub async fn play(self: &Arc<Self>, model: Option<&str>) -> Vec<Finding> {
        let stage = Arc::new(Stage { scenario: self.clone(), notes: Default::default() });
        let played = Box::pin(self.play_on(&stage, model)).await;
        played.unwrap_or_else(|error| {
            vec![Finding::at(&self.site, format!("it cannot run: {error}"))]
        })
    }

    async fn play_on(&self, stage: &Arc<Stage>, model: Option<&str>) -> Result<Vec<Finding>> {
        let scratch = tempfile::tempdir().map_err(Error::storage)?;
        let mut builder = Runtime::builder().journals_in(scratch.path())?;
        if self.replies.is_some() {
            builder = builder.model(scripted_model(stage));
        }
        let runtime = builder.build().await?;
        let outcome = conclude(&runtime, stage, self.job(stage, model)?).await;
        runtime.shutdown().await;
        let (outcome, entries) = (outcome?, runtime.entries(&RunId::parse(RUN_ID)?).await?);

        let mut findings = self.expect.judge_beginnings(&entries);
        findings.extend(stage.notes.lock().departures.clone());
        findings.extend(stage.leftovers());
        let ran: Vec<_> = stage.notes.lock().ran.values().cloned().collect();
        findings.extend(self.expect.judge_outcome(&outcome, &ran));
        Ok(findings)
    }

    fn job(&self, stage: &Arc<Stage>, model: Option<&str>) -> Result<Job> {
        let workflow = Workflow::read([], |_| Ok(self.understudy(&self.definition)))?;
        let subject = match self.ask.clone() {
            Some((agent, prompt)) => Subject::Ask { workflow, agent, prompt },
            None => Subject::Steps(workflow),
        };
        Ok(Job {
            inputs: self.inputs.clone(),
            workdir: self.workdir.clone(),
            budget: Budget(Limits { iterations: self.max_iterations, ..Limits::default() }),
            model_name: model.filter(|_| self.replies.is_none()).map(String::from),
            stand_in: Some(stage.clone()),
            ..Job::of(subject).id(RUN_ID)
        })
    }
}

/// Runs the job, and again after each round of decisions, until the scenario has no more of them.
async fn conclude(runtime: &Runtime, stage: &Stage, job: Job) -> Result<Outcome> {
    loop {
        let outcome = runtime.run(job.clone()).await?;
        if outcome.status() != Status::Waiting {
            return Ok(outcome);
        }
        let mut has_decided = false;
        let entries = runtime.entries(&RunId::parse(RUN_ID)?).await?;
        for (id, (asker, pending)) in Progress::of(&entries).pending {
            if let Some(decision) = stage.decision(&asker, &pending) {
                runtime.decide(&id, decision).await?;
                has_decided = true;
            }
        }
        if !has_decided {
            return Ok(outcome);
        }
    }
}
