#include "core/study/Traits.h"

#include "core/graph/Attention.h"
#include "core/graph/Operators.h"
#include "core/rewrite/BindSizes.h"
#include "core/shard/Patterns.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace seamline {
namespace {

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
        // Each with whether the size of the batch has divided it on the way to the loss.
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
                // With weights for the classes, the mean is over their sum.
                if (node.isOneOf("cross_entropy_loss nll_loss nll_loss_nd") && node.tensor("weight") != none)
                    return id;
                continue;
            }
            if (!isLinear(node))
                return id;
            for (const ValueId input : node.inputs)
                open.emplace(input, isDivided || scalesByBatch(node));
        }
        return firstPairing();
    }

private:
    FormulaId batchFormula() const {
        const bool hasBatch = !m_graph.inputs.empty() && m_graph.type(m_graph.inputs.front()).rank() > 0;
        return hasBatch ? m_graph.values[m_graph.inputs.front()].sizeFormulas().front() : none;
    }

    /// A result with two dimensions of samples sets each beside the others, as a contrastive loss does.
    NodeId firstPairing() const {
        std::set<FormulaId> batches;
        for (const ValueId input : m_graph.inputs)
            if (const TensorType& type = m_graph.type(input);
                type.rank() > 0 && type.size(0) == samplesPerMicrobatch(m_graph))
                batches.insert(m_graph.values[input].sizeFormulas().front());
        const auto isBatch = [&](FormulaId formula) { return formula != none && batches.contains(formula); };
        for (const Value& value : m_graph.values)
            if (value.producer != none && std::ranges::count_if(value.sizeFormulas(), isBatch) > 1)
                return value.producer;
        return none;
    }

    /// Where the batch is static, only the number itself can tell.
    bool scalesByBatch(const Node& node) const {
        if (!node.isOneOf("mul div"))
            return false;
        const auto followsSize = [](const Node& other) {
            return std::ranges::any_of(other.arguments,
                                       [](const Argument& argument) { return !argument.formulas.empty(); });
        };
        const auto isMadeFromSize = [&](ValueId input) {
            const NodeId id = m_graph.values[input].producer;
            return id != none && !m_patterns.followsInputs(input) && followsSize(m_graph.nodes[id]);
        };
        if (followsSize(node) || std::ranges::any_of(node.inputs, isMadeFromSize))
            return true;
        const double factor = node.number("other", 1);
        const double times = (node.baseName() == "div" ? factor : 1 / factor) /
                             static_cast<double>(samplesPerMicrobatch(m_graph));
        return batchFormula() == none && times > 0.5 && std::abs(times - std::round(times)) < 1e-6;
    }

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
    Traits traits{.batchNorm = firstBatchNorm(graph)};
    if (training.loss == Loss::Output && graph.nodes.back().runsBackward)
        traits.breakOfMean = MeanCheck(graph).from(graph.outputs.front());
    if (graph.habits.flashAttention)
        for (const Attention& attention : attentionsOf(graph))
            if (!attention.isOneOperator() && traits.plainAttention == none)
                traits.plainAttention = attention.node;
    return traits;
}

} // namespace seamline
