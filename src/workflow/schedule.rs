//! Decides which steps may start, as others end. A whole run costs time linear in steps and needs.

use petgraph::{Incoming, graph::DiGraph, graph::NodeIndex};

use super::{Action, Step};

/// Steps are named by their position.
#[derive(Clone, Debug)]
pub struct Schedule {
    graph: DiGraph<(), ()>,
    steps: Vec<StepProgress>,
    ready: Vec<usize>,
}

/// A step whose needs have all ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ready {
    pub step: usize,
    /// Its written needs were all skipped or, with none written, the steps that it names were.
    pub skip: bool,
}

#[derive(Clone, Debug)]
struct StepProgress {
    /// Edges from steps that have not ended.
    waits_for: usize,
    /// The steps whose being skipped skips this one.
    follows: Vec<usize>,
    /// It follows some steps, and those of them that lie around its group were all skipped.
    may_follow: bool,
    /// A `fail` that is skipped has done its job, so what needs it goes on.
    is_fail: bool,
    ended: bool,
    skipped: bool,
}

impl Schedule {
    /// `was_skipped` is asked about the steps around the group.
    pub fn new(steps: &[Step], was_skipped: impl Fn(&str) -> bool) -> Self {
        let graph = graph_of(steps.iter().map(Step::waits_for));
        let progress = |(step, node): (&Step, _)| {
            let follows = step.follows();
            StepProgress {
                waits_for: graph.neighbors_directed(node, Incoming).count(),
                follows: follows.beside.clone(),
                may_follow: !follows.is_empty() && follows.around.iter().all(|it| was_skipped(it)),
                is_fail: matches!(step.action, Action::Fail(_)),
                ended: false,
                skipped: false,
            }
        };
        let steps: Vec<_> = steps.iter().zip(graph.node_indices()).map(progress).collect();
        let ready = (0..steps.len()).filter(|step| steps[*step].waits_for == 0).collect();
        Self { graph, steps, ready }
    }

    /// For each step, whether some run may skip it.
    pub fn may_skip(steps: &[Step]) -> Vec<bool> {
        let mut schedule = Self::new(steps, |_| true);
        while !schedule.ready.is_empty() {
            for Ready { step, skip } in schedule.take_ready() {
                schedule.end(step, skip || steps[step].condition.is_some());
            }
        }
        (0..steps.len()).map(|step| schedule.skips_others(step)).collect()
    }

    /// The steps that have become ready, in the file's order. Each is handed out once, and not at
    /// all if it has already ended, so a resumed run may first end the steps that it has stored.
    pub fn take_ready(&mut self) -> Vec<Ready> {
        let mut ready = std::mem::take(&mut self.ready);
        ready.sort_unstable();
        let decide = |step: usize| {
            let StepProgress { follows, may_follow, ended, .. } = &self.steps[step];
            let skip = *may_follow && follows.iter().all(|need| self.steps[*need].skipped);
            (!ended).then_some(Ready { step, skip })
        };
        ready.into_iter().filter_map(decide).collect()
    }

    /// Whether `step` was skipped in a way that skips what follows it.
    pub fn skips_others(&self, step: usize) -> bool {
        self.steps[step].skipped
    }

    /// Records that `step` has ended. Saying so twice changes nothing.
    pub fn end(&mut self, step: usize, skipped: bool) {
        let Some(progress) = self.steps.get_mut(step).filter(|progress| !progress.ended) else {
            return;
        };
        (progress.ended, progress.skipped) = (true, skipped && !progress.is_fail);
        for next in self.graph.neighbors(NodeIndex::new(step)).map(NodeIndex::index) {
            self.steps[next].waits_for -= 1;
            if self.steps[next].waits_for == 0 {
                self.ready.push(next);
            }
        }
    }
}

/// A node for each step, and an edge to it from each step that it needs.
pub(super) fn graph_of<'a>(
    needs: impl ExactSizeIterator<Item = impl Iterator<Item = &'a usize>>,
) -> DiGraph<(), ()> {
    let mut graph = DiGraph::new();
    let nodes: Vec<_> = (0..needs.len()).map(|_| graph.add_node(())).collect();
    for (node, needs) in nodes.iter().zip(needs) {
        for need in needs.filter_map(|need| nodes.get(*need)) {
            graph.add_edge(*need, *node, ());
        }
    }
    graph
}
