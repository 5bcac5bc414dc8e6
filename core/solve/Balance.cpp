#include "core/solve/Balance.h"

#include "core/graph/Outline.h"

#include <algorithm>
#include <numeric>

namespace seamline {
namespace {

/// By position: the fewest runs of at most `limit` that cover the weights from there on.
std::vector<int> fewestRuns(const std::vector<int64_t>& before, int64_t limit) {
    const int size = count(before) - 1;
    std::vector<int> runs(size + 1);
    for (int start = size - 1, end = size; start >= 0; --start) {
        while (before[end] - before[start] > limit)
            --end;
        runs[start] = runs[end] + 1;
    }
    return runs;
}

int64_t weightOf(const Graph& graph, const CostTable& costs, const CallMember& unit, Balance balance) {
    const Totals totals = costs.sum(unit.nodes);
    switch (balance) {
    case Balance::Parameters:
        return totals.parameters;
    case Balance::Memory:
        // Weights, gradients and AdamW's two moments, and one micro-batch.
        return 4 * totals.parameterBytes + totals.savedBytes;
    case Balance::Flops:
        return totals.forwardFlops() + totals.backwardFlops();
    case Balance::Layers:
        return unit.call != none && !similarBlocks(graph, unit.call).empty() ? 1 : 0;
    case Balance::Nodes:
        break;
    }
    return unit.nodes.end - unit.nodes.begin;
}

} // namespace

const std::vector<std::string>& balanceNames() {
    static const std::vector<std::string> names = {"parameters", "memory", "flops", "layers", "nodes"};
    return names;
}

std::vector<int> partition(const std::vector<int64_t>& weights, int parts) {
    std::vector<int64_t> before(weights.size() + 1);
    std::partial_sum(weights.begin(), weights.end(), before.begin() + 1);
    int64_t limit = std::ranges::max(weights);
    for (int64_t enough = before.back(); limit < enough;) {
        const int64_t middle = std::midpoint(limit, enough);
        if (fewestRuns(before, middle).front() <= parts)
            enough = middle;
        else
            limit = middle + 1;
    }

    const std::vector<int> runs = fewestRuns(before, limit);
    std::vector<int> starts;
    for (int start = 0, left = parts - 1; left > 0; start = starts.back(), --left) {
        const int64_t share = (before.back() - before[start]) / (left + 1);
        const auto distance = [&](int end) { return std::abs(before[end] - before[start] - share); };
        int best = none;
        for (int end = start + 1; end + left <= count(weights) && before[end] - before[start] <= limit; ++end)
            if (runs[end] <= left && (best == none || distance(end) < distance(best)))
                best = end;
        starts.push_back(best);
    }
    return starts;
}

std::vector<NodeId> balancedCuts(const Graph& graph, const CostTable& costs, int stages, Balance balance) {
    if (stages > count(graph.nodes))
        throw badInput(
            "the plan needs {} stages, and the model has only {} nodes. Use fewer devices or stages.", stages,
            graph.nodes.size());
    std::vector<bool> open = outlineOpenCalls(graph);
    std::vector<CallMember> units = unitsOf(graph, open);
    while (count(units) < stages) {
        for (const CallMember& unit : visibleMembers(graph, open))
            if (unit.call != none)
                open[unit.call] = true;
        units = unitsOf(graph, open);
    }

    std::vector<int64_t> weights;
    weights.reserve(units.size());
    for (const CallMember& unit : units)
        weights.push_back(weightOf(graph, costs, unit, balance));
    std::vector<NodeId> cuts;
    for (const int start : partition(weights, stages))
        cuts.push_back(units[start].nodes.begin);
    return cuts;
}

} // namespace seamline
