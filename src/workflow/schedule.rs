//! Decides which steps may start, as others end. A whole run costs time linear in steps and needs.

use petgraph::{Incoming, graph::DiGraph, graph::NodeIndex};

use super::Definition;

/// Steps are named by their position in [`Definition::steps`].
#[derive(Clone, Debug)]
pub struct Schedule {
    graph: DiGraph<(), ()>,
    steps: Vec<Progress>,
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
struct Progress {
    /// Edges from steps that have not ended.
    waits_for: usize,
    /// The steps whose being skipped skips this one.
    follows: Vec<usize>,
    ended: bool,
    skipped: bool,
}

impl Schedule {
    pub fn new(definition: &Definition) -> Self {
        let graph =
            graph_of(definition.steps.iter().map(|step| step.needs.iter().chain(&step.names)));
        let steps: Vec<_> = (definition.steps.iter().zip(graph.node_indices()))
            .map(|(step, node)| Progress {
                waits_for: graph.neighbors_directed(node, Incoming).count(),
                follows: if step.needs.is_empty() { &step.names } else { &step.needs }.clone(),
                ended: false,
                skipped: false,
            })
            .collect();
        let ready = (0..steps.len()).filter(|step| steps[*step].waits_for == 0).collect();
        Self { graph, steps, ready }
    }

    /// For each step, whether some run skips it.
    pub fn may_skip(definition: &Definition) -> Vec<bool> {
        let mut schedule = Self::new(definition);
        while !schedule.ready.is_empty() {
            for Ready { step, skip } in schedule.take_ready() {
                schedule.end(step, skip || definition.steps[step].condition.is_some());
            }
        }
        schedule.steps.iter().map(|step| step.skipped).collect()
    }

    /// The steps that have become ready, in the file's order. Each is handed out once, and not at
    /// all if it has already ended, so a resumed run may first end the steps that it has stored.
    pub fn take_ready(&mut self) -> Vec<Ready> {
        let mut ready = std::mem::take(&mut self.ready);
        ready.sort_unstable();
        let decide = |step: usize| {
            let Progress { follows, ended, .. } = &self.steps[step];
            let skip = !follows.is_empty() && follows.iter().all(|need| self.steps[*need].skipped);
            (!ended).then_some(Ready { step, skip })
        };
        ready.into_iter().filter_map(decide).collect()
    }

    /// Records that `step` has ended. Saying so twice changes nothing.
    pub fn end(&mut self, step: usize, skipped: bool) {
        let Some(progress) = self.steps.get_mut(step).filter(|progress| !progress.ended) else {
            return;
        };
        (progress.ended, progress.skipped) = (true, skipped);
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
