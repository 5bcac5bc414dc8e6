#include "core/shard/Rewrites.h"

#include "core/shard/Passes.h"

#include <algorithm>
#include <array>

namespace seamline {
namespace {

Graph cleaned(Graph graph, const std::set<Cleanup>& cleanups, Notes& notes) {
    constexpr std::array passes = {withoutDeadNodes, withoutRepeatedNodes, withBatchNormsFolded,
                                   withConstantsFolded, withProductsMerged};
    for (const Cleanup cleanup : cleanups)
        graph = passes.at(static_cast<size_t>(cleanup))(std::move(graph), notes);
    for (const auto& [value, derivation] : graph.derivations)
        for (const std::vector<ValueId>* sources : {&derivation.joined, &derivation.sources})
            for (const ValueId source : *sources)
                graph.values[source].isReplaced = graph.values[source].lastUse == none;
    return graph;
}

} // namespace

TrainingGraph rewritten(TrainingGraph training, const Plan& plan) {
    Graph& graph = training.graph;
    const Sharding& sharding = plan.sharding;
    if (sharding.zero >= 2 &&
        std::ranges::any_of(graph.nodes, [](const Node& node) { return !node.branches.empty(); }))
        throw badInput(
            "ZeRO {} needs all replicas to run the same nodes, and the model branches on its data with "
            "`cond`. Use ZeRO 1.",
            sharding.zero);
    for (NodeId id = 0; id < count(graph.nodes); ++id)
        graph.nodes[id].stream = id;
    graph = cleaned(std::move(graph), plan.cleanups, training.notes);
    graph.sharding = sharding;
    if (sharding.tensor > 1)
        graph = dividedAmongTensorRanks(std::move(graph), training.notes);
    if (sharding.expert > 1)
        graph = withExpertsDivided(std::move(graph), training.notes);
    if (!plan.chunks.empty())
        graph = inChunks(std::move(graph), plan.chunks, training.notes);
    if (sharding.zero == 3)
        graph = withWeightsDivided(std::move(graph));
    return training;
}

} // namespace seamline
