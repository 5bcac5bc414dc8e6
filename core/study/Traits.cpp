#include "core/study/Traits.h"

#include "core/graph/Attention.h"
#include "core/shard/Patterns.h"

#include <algorithm>
#include <set>

namespace seamline {
namespace {

constexpr int sumReduction = 2;

class MeanCheck {
public:
    explicit MeanCheck(const Graph& graph)
        : m_graph(graph), m_patterns(graph), m_hasSamples(graph.values.size()) {
        for (const ValueId input : graph.inputs)
            m_hasSamples[input] = graph.type(input).rank() > 0;
        for (const Node& node : graph.nodes)
            if (readsSamples(node))
                for (const ValueId output : node.outputs)
                    m_hasSamples[output] = keepsSamples(node, output);
    }

    NodeId from(ValueId loss) const {
        // Each with whether a constant has divided it on the way to the loss.
        std::set<std::pair<ValueId, bool>> open = {{loss, false}};
        std::set<std::pair<ValueId, bool>> seen;
        while (!open.empty()) {
            const auto [value, isDivided] = open.extract(open.begin()).value();
            const NodeId id = m_graph.values[value].producer;
            if (id == none || !m_patterns.followsInputs(value) || !seen.emplace(value, isDivided).second)
                continue;
            const Node& node = m_graph.nodes[id];
            if (readsSamples(node)) {
                const bool sums =
                    node.isOneOf("sum nansum dot") || node.number("reduction", 1) == sumReduction;
                if (sums ? !isDivided
                         : node.isOneOf("max min amax amin std var norm linalg_vector_norm median"))
                    return id;
                continue;
            }
            if (!isLinear(node))
                return id;
            for (const ValueId input : node.inputs)
                open.emplace(input, isDivided || node.baseName() == "div");
        }
        return none;
    }

private:
    bool readsSamples(const Node& node) const {
        return std::ranges::any_of(node.inputs, [&](ValueId input) { return m_hasSamples[input]; });
    }

    /// Samples are taken to lie along the first dimension of whatever is reduced.
    bool keepsSamples(const Node& node, ValueId output) const {
        if (m_graph.type(output).rank() == 0)
            return false;
        if (!node.isOneOf("sum mean") || node.firstTensor() == none)
            return true;
        const Sizes* dims = node.find<Sizes>("dim");
        const int rank = m_graph.type(node.firstTensor()).rank();
        return dims && std::ranges::count(*dims, 0) + std::ranges::count(*dims, -rank) == 0;
    }

    bool isLinear(const Node& node) const {
        const auto varies = [&](ValueId value) { return value != none && m_patterns.followsInputs(value); };
        if (node.baseName() == "mul")
            return !varies(node.firstTensor()) || !varies(node.tensor("other"));
        if (node.baseName() == "div")
            return !varies(node.tensor("other"));
        return node.isView || node.isCollective() ||
               node.isOneOf("add add_ sub rsub neg mean sum to _to_copy reshape clone stack cat");
    }

    const Graph& m_graph;
    Patterns m_patterns;
    std::vector<bool> m_hasSamples;
};

NodeId firstBatchNorm(const Graph& graph) {
    for (NodeId id = 0; id < count(graph.nodes); ++id)
        if (const Node& node = graph.nodes[id];
            node.baseName().find("batch_norm") != std::string_view::npos &&
            node.number("training", node.baseName().find("_no_") == std::string_view::npos) != 0)
            return id;
    return none;
}

} // namespace

Traits Traits::of(const TrainingGraph& training) {
    const Graph& graph = training.graph;
    Traits traits{.batchNorm = firstBatchNorm(graph), .isDecoder = seamline::isDecoder(graph)};
    if (training.loss == Loss::Output && graph.nodes.back().runsBackward)
        traits.breakOfMean = MeanCheck(graph).from(graph.outputs.front());
    if (graph.habits.flashAttention)
        for (const Attention& attention : attentionsOf(graph))
            if (!attention.isOneOperator() && traits.plainAttention == none)
                traits.plainAttention = attention.node;
    return traits;
}

} // namespace seamline
