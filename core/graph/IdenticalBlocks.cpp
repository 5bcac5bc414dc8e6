#include "core/graph/IdenticalBlocks.h"

#include "core/base/Hash.h"

#include <algorithm>
#include <map>
#include <span>

namespace seamline {
namespace {

uint64_t hashOf(const Graph& graph, const Node& node) {
    StableHash hash;
    hash.add(node.op);
    for (const std::vector<ValueId>* values : {&node.inputs, &node.outputs}) {
        for (const ValueId value : *values) {
            hash.add(static_cast<uint64_t>(graph.type(value).dtype));
            for (const int64_t size : graph.type(value).sizes)
                hash.add(static_cast<uint64_t>(size));
        }
    }
    return hash.value();
}

} // namespace

std::vector<int> countIdenticalBlocks(const Graph& graph) {
    std::vector<uint64_t> hashes;
    hashes.reserve(graph.nodes.size());
    for (const Node& node : graph.nodes)
        hashes.push_back(hashOf(graph, node));

    std::vector<int> counts(graph.calls.size(), 1);
    for (const ModuleCall& parent : graph.calls) {
        std::map<std::pair<std::string_view, std::vector<uint64_t>>, std::vector<CallId>> groups;
        for (const CallId child : parent.children) {
            const ModuleCall& call = graph.calls[child];
            if (!call.children.empty())
                groups[{call.className, {hashes.begin() + call.nodes.begin, hashes.begin() + call.nodes.end}}]
                    .push_back(child);
        }
        for (const auto& [key, group] : groups)
            for (const CallId child : group)
                counts[child] = count(group);
    }
    return counts;
}

} // namespace seamline
