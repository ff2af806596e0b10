//! The actor that has a model summarise the middle of a history. Whatever happens to it, its
//! conversation goes on without the summary.

use std::sync::Arc;

use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;
use tracing::{Instrument, Span};

use super::{
    context::{Paused, RunContext, Tenancy},
    errand::Errand,
};
use crate::{agent::compress::SummaryRequest, model::Model, types::Scope};

pub struct Order {
    pub run: Arc<RunContext>,
    pub scope: Scope,
    pub model: Model,
    pub tenancy: Option<Arc<Tenancy>>,
}

type Summary = Result<Result<String, String>, Paused>;

/// The inner error says why there is no summary.
pub async fn summarise(order: Order, supervisor: &ActorCell, request: &SummaryRequest) -> Summary {
    let (sender, summary) = oneshot::channel();
    let (compressor, _) =
        supervisor.spawn_linked(None, Compressor, order).await.map_err(|_| Paused)?;
    compressor.cast(Summarise(request.clone(), Span::current(), sender)).map_err(|_| Paused)?;
    summary.await.unwrap_or_else(|_| Ok(Err("the compressor panicked".into())))
}

struct Compressor;

struct Summarise(SummaryRequest, Span, oneshot::Sender<Summary>);

impl Actor for Compressor {
    type Msg = Summarise;
    type State = Option<Order>;
    type Arguments = Order;

    async fn pre_start(
        &self,
        _: ActorRef<Summarise>,
        order: Order,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(Some(order))
    }

    async fn handle(
        &self,
        myself: ActorRef<Summarise>,
        Summarise(request, span, sender): Summarise,
        order: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        if let Some(Order { run, scope, model, tenancy: _tenancy }) = order.take() {
            let errand = Errand {
                model: &model,
                instructions: request.instructions(),
                request_for: &|window, may_show_images| request.prompt(window, may_show_images),
                max_tokens: request.max_tokens,
            };
            let _ = sender.send(errand.run(&run, &scope).instrument(span).await);
        }
        myself.stop(None);
        Ok(())
    }
}
