//! Holding an answer to the checks that its agent was given in Rust.

use super::{call::Calls, conversation::Conversation};
use crate::{
    agent::Next,
    tool::hooks::Objection,
    types::{Ending, Record, Status},
};

/// Whether `next` would complete the conversation with an answer that has yet to be checked.
pub fn are_due(conversation: &Conversation, next: &Next) -> bool {
    completion(next).is_some()
        && !conversation.machine().is_answer_accepted()
        && conversation.agents().any(|agent| !agent.hooks.checks.is_empty())
}

/// What the checks decide, to be recorded in place of `next`.
pub async fn run(calls: &Calls, conversation: &Conversation, next: Next) -> Next {
    let Some(Ending { output, .. }) = completion(&next) else { return next };
    let context = calls.hook_context(&conversation.spec.scope, &conversation.spec.variables);
    let mut verdict = Record::AnswerAccepted;
    for agent in conversation.agents() {
        verdict = match agent.hooks.check(output, &context).await {
            Ok(()) => continue,
            Err(Objection::Refused(said)) => {
                conversation.machine().after_failed_check(&said, agent.hooks.check_retries)
            }
            Err(panic) => Record::Closed(Box::new(Ending::failed(format!("its check: {panic}")))),
        };
        break;
    }
    Next::Record(vec![verdict])
}

fn completion(next: &Next) -> Option<&Ending> {
    let Next::Record(records) = next else { return None };
    match &records[..] {
        [Record::Closed(ending)] if ending.status == Status::Completed => Some(ending),
        _ => None,
    }
}
