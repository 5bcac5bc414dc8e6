#pragma once

#include "core/graph/Graph.h"
#include "core/plan/Plan.h"
#include "core/rewrite/RewriteNote.h"

namespace seamline {

inline constexpr int64_t ignoredLabel = -100;

/// A model with its loss, which is the last node's result and the graph's only output.
///
/// The cross-entropy losses are sums over a micro-batch, which a run divides by the labels of the whole step.
struct TrainingGraph {
    Graph graph;
    Loss loss = Loss::Output;
    ValueId target = none; ///< The input that the loss added, if it takes one.
    std::vector<RewriteNote> notes;
};

/// Adds the loss as a last module call. Nodes and calls keep their ids. Throws if the loss does not suit
/// the model's first output.
TrainingGraph appendLoss(Graph graph, Loss loss);

bool firstOutputIsScalar(const Graph& graph);

} // namespace seamline
