//! A request that Petasos makes for itself, such as a summary. It costs tokens and dollars, and no
//! iteration.

use std::ops::RangeInclusive;

use super::{
    context::{Paused, RunContext},
    provider::{Recovery, Target},
    treasury::Refusal,
};
use crate::{
    agent::bytes_of,
    budget::{Purpose, Quote},
    model::Model,
    types::{Message, Prompt, Record, Scope, Text, ToolChoice, User},
    wire::{Fault, FaultClass},
};

/// The output cap where one is needed and none is set.
const DEFAULT_MAX_TOKENS: u64 = 8192;
/// A budget lowers that cap no further.
const LEAST_MAX_TOKENS: u64 = 256;
const FRAME_TOKENS: u64 = 64;

pub struct Errand<'a> {
    pub model: &'a Model,
    pub instructions: &'a str,
    /// The request, for a model with a window of this many tokens, and with images if it may take any.
    pub request_for: &'a (dyn Fn(u64, bool) -> User + Sync),
    pub max_tokens: u64,
}

struct NoAnswer {
    why: String,
    /// A request that held images was rejected.
    was_for_images: bool,
}

impl Errand<'_> {
    /// The reply's text. The inner error says why there is none.
    pub async fn run(
        &self,
        run: &RunContext,
        scope: &Scope,
    ) -> Result<Result<String, String>, Paused> {
        let mut outcome = self.ask(run, scope, true).await?;
        // The model may take only text.
        if outcome.as_ref().is_err_and(|it| it.was_for_images) {
            outcome = self.ask(run, scope, false).await?;
        }
        Ok(outcome.map_err(|it| it.why))
    }

    async fn ask(
        &self,
        run: &RunContext,
        scope: &Scope,
        may_show_images: bool,
    ) -> Result<Result<String, NoAnswer>, Paused> {
        let no_answer = |why| Ok(Err(NoAnswer { why, was_for_images: false }));
        let mut route = match run.providers.route(self.model).await {
            Ok(route) => route,
            Err(error) => return no_answer(error.to_string()),
        };
        let system = Text::new(self.instructions);
        loop {
            let request = (self.request_for)(route.target().window(), may_show_images);
            let messages = [Message::User(request)];
            let (quote, model) =
                (self.quote(route.target(), &messages[0]), route.target().model().clone());
            let hold = match run.treasury.hold(scope, &quote, &model).await {
                Ok(hold) => hold,
                Err(Refusal::Budget(_) | Refusal::SharedCap) => {
                    return no_answer("the budget cannot pay for it".into());
                }
                Err(Refusal::Storage(error)) => return Err(run.fail(error)),
            };
            run.sync().await?;
            let prompt = Prompt {
                system: &system,
                tools: &[],
                messages: &messages,
                tool_choice: ToolChoice::Auto,
                output_schema: None,
                temperature: None,
                max_tokens: Some(hold.grant.max_output),
            };
            let (spent, outcome) = match route.attempt(prompt, quote.input / 3, &|_| {}).await {
                Ok(reply) => {
                    let text = reply.message.text.to_string();
                    let spent = hold.settle(0, reply.tokens, text.len() as u64);
                    (
                        spent,
                        if text.trim().is_empty() { Err(Fault::empty_reply()) } else { Ok(text) },
                    )
                }
                Err(fault) => (hold.settle_failure(&fault), Err(fault)),
            };
            let failed = outcome.as_ref().err().map(|fault| Record::RequestFailed {
                model: model.label().into(),
                error: fault.message.clone(),
            });
            run.journal.append(scope, std::iter::once(spent).chain(failed).collect());
            match outcome {
                Ok(text) => return Ok(Ok(text)),
                Err(fault) => {
                    if let Recovery::GiveUp(fault) = route.recover(fault).await {
                        let was_for_images =
                            fault.class == FaultClass::Rejected && !messages[0].images().is_empty();
                        return Ok(Err(NoAnswer { why: fault.message, was_for_images }));
                    }
                }
            }
        }
    }

    fn quote(&self, target: &Target, request: &Message) -> Quote {
        let input = self.instructions.len() as u64 + bytes_of(request) + FRAME_TOKENS;
        let allowed = output_range(target, input / 3, true).map_or(u64::MAX, |range| *range.end());
        let most = self.max_tokens.min(allowed);
        let price = target.model().pricing().unwrap_or_default();
        Quote {
            purpose: Purpose::Housekeeping,
            input,
            output: most.min(LEAST_MAX_TOKENS)..=most,
            price,
        }
    }
}

/// The output caps that would do for a prompt of about `tokens`, or `None` if it needs none.
pub fn output_range(target: &Target, tokens: u64, is_metered: bool) -> Option<RangeInclusive<u64>> {
    // The estimate may be low, and a provider refuses a cap that overflows the window.
    let room = target.window().saturating_sub(tokens + tokens / 10).max(FRAME_TOKENS / 2);
    if let Some(configured) = target.max_tokens() {
        return Some(configured.min(room)..=configured.min(room));
    }
    let most = DEFAULT_MAX_TOKENS.min(room).min(target.output_ceiling().unwrap_or(u64::MAX));
    (is_metered || target.needs_max_tokens()).then(|| most.min(LEAST_MAX_TOKENS)..=most)
}
