//! Running several pieces of work together, any of which may pause for a person.

use std::collections::VecDeque;

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};

use super::{
    context::Paused,
    desk::{Desk, Mark},
};
use crate::types::{Ending, Scope};

type Begin<'a> = Box<dyn Fn() -> BoxFuture<'a, Result<Ending, Paused>> + Send + 'a>;

/// A paused piece takes no slot, and is started again when something within its scope is decided.
pub struct Crew<'a> {
    desk: &'a Desk,
    slots: usize,
    queued: VecDeque<Piece<'a>>,
    running: FuturesUnordered<BoxFuture<'a, (Piece<'a>, Result<Ending, Paused>)>>,
    paused: Vec<Piece<'a>>,
    /// The news that the paused pieces have been checked against.
    checked: Mark,
}

struct Piece<'a> {
    position: usize,
    scope: Scope,
    begin: Begin<'a>,
    began: Mark,
}

impl<'a> Crew<'a> {
    pub fn new(desk: &'a Desk, slots: usize) -> Self {
        let (queued, running, paused) = Default::default();
        Self { desk, slots: slots.max(1), queued, running, paused, checked: desk.mark() }
    }

    pub fn add(
        &mut self,
        position: usize,
        scope: Scope,
        begin: impl Fn() -> BoxFuture<'a, Result<Ending, Paused>> + Send + 'a,
    ) {
        self.queued.push_back(Piece {
            position,
            scope,
            begin: Box::new(begin),
            began: self.checked,
        });
    }

    /// The next piece to end, or `None` once all that are left have paused.
    pub async fn next(&mut self) -> Option<(usize, Ending)> {
        loop {
            self.requeue_woken();
            self.fill_slots();
            tokio::select! {
                biased;
                ended = self.running.next() => match ended? {
                    (piece, Ok(ending)) => return Some((piece.position, ending)),
                    (piece, Err(Paused)) if self.desk.has_news(&piece.scope, piece.began) => {
                        self.queued.push_front(piece);
                    }
                    (piece, Err(Paused)) => self.paused.push(piece),
                },
                () = self.desk.news_after(self.checked), if !self.paused.is_empty() => {}
            }
        }
    }

    /// Lets the running pieces finish, and starts no others.
    pub fn wind_down(&mut self) {
        self.slots = 0;
    }

    pub fn has_paused(&self) -> bool {
        !self.paused.is_empty()
    }

    fn requeue_woken(&mut self) {
        let mark = self.desk.mark();
        if std::mem::replace(&mut self.checked, mark) != mark {
            for piece in
                self.paused.extract_if(.., |piece| self.desk.has_news(&piece.scope, piece.began))
            {
                self.queued.push_front(piece);
            }
        }
    }

    fn fill_slots(&mut self) {
        while self.running.len() < self.slots
            && let Some(mut piece) = self.queued.pop_front()
        {
            piece.began = self.desk.mark();
            let work = (piece.begin)();
            self.running.push(Box::pin(async move {
                let outcome = work.await;
                (piece, outcome)
            }));
        }
    }
}
