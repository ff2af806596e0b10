//! Making the history fit the model that it is about to be sent to.

use super::Conversation;
use crate::{
    actors::{compressor, context::Paused, provider::Target},
    agent::compress::{Plan, Pressure, Room},
    team::Role,
    telemetry,
    types::Record,
};

impl Conversation {
    /// The inner error says why it never can.
    pub(super) async fn fit(&mut self, target: &Target) -> Result<Result<(), String>, Paused> {
        let role = self.brief().role.clone();
        let room = self.room(&role, target);
        if self.pressure == Pressure::Refused {
            self.pressure = Pressure::Normal;
        }
        let (method, records) = match self.machine.plan_compression(&room) {
            Plan::Fits => return Ok(Ok(())),
            Plan::Impossible(why) => return Ok(Err(why)),
            Plan::Rewrite(records) => ("trim", records),
            Plan::Summarise(request) => {
                let summary =
                    Box::pin(compressor::summarise(self.order(), &self.myself, &request)).await?;
                self.pressure =
                    if summary.is_ok() { Pressure::Normal } else { Pressure::NoSummariser };
                let method = if summary.is_ok() { "summary" } else { "trim" };
                (
                    method,
                    self.machine.summarised(
                        &room,
                        &request,
                        summary.as_deref().map_err(String::as_str),
                    ),
                )
            }
        };
        for record in &records {
            match record {
                Record::Compressed(_) => telemetry::runs::compressed(method),
                Record::Warned(warning) => tracing::warn!(%warning),
                _ => {}
            }
        }
        self.record(records);
        Ok(Ok(()))
    }

    pub(super) fn room<'a>(&self, role: &'a Role, target: &Target) -> Room<'a> {
        Room {
            settings: &role.settings.context,
            window: target.window(),
            reply: target.max_tokens(),
            pressure: self.pressure,
        }
    }

    fn order(&self) -> compressor::Order {
        compressor::Order {
            run: self.run.clone(),
            scope: self.brief().scope.clone(),
            model: self.brief().role.summariser.clone(),
            tenancy: self.tenancy.clone(),
        }
    }
}
