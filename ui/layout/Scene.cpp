#include "ui/layout/Scene.h"

#include <algorithm>

namespace seamline {
namespace {

constexpr size_t edgesPerChunk = 128;

NodeId beginOf(const Scene::Row& row) {
    return row.member.nodes.begin;
}

} // namespace

int Scene::rowAt(double y) const {
    const auto row = std::ranges::lower_bound(rows, y, {}, [](const Row& r) { return r.rect.bottom(); });
    return std::min(static_cast<int>(row - rows.begin()), count(rows) - 1);
}

const Scene::Row& Scene::leafNear(double y) const {
    int index = rowAt(y - rowGap / 2);
    while (rows[index].isHeader())
        ++index;
    return rows[index];
}

const Scene::Row* Scene::findRow(const CallMember& member) const {
    for (const Row& row : std::ranges::equal_range(rows, member.nodes.begin, {}, beginOf))
        if (row.member.call == member.call)
            return &row;
    return nullptr;
}

double Scene::cutY(NodeId position) const {
    const auto next = std::ranges::lower_bound(rows, position, {}, beginOf);
    if (next != rows.begin() && !next[-1].isHeader() && next[-1].member.nodes.contains(position)) {
        const NodeRange nodes = next[-1].member.nodes;
        return next[-1].rect.top() + rowHeight * (position - nodes.begin) / (nodes.end - nodes.begin);
    }
    return next == rows.end() ? rows.back().rect.bottom() + rowGap / 2 : next->rect.top() - rowGap * 0.4;
}

NodeId Scene::positionNear(double y) const {
    const Row& row = leafNear(y);
    const NodeRange nodes = row.member.nodes;
    return nodes.begin +
           qRound(std::clamp((y - row.rect.top()) / rowHeight, 0.0, 1.0) * (nodes.end - nodes.begin));
}

bool Scene::shows(NodeId node) const {
    const auto next = std::ranges::upper_bound(rows, node, {}, beginOf);
    return next != rows.begin() && !next[-1].isHeader() && next[-1].member.nodes.contains(node);
}

int Scene::cutStopNear(double y) const {
    const int below = static_cast<int>(
        std::ranges::lower_bound(cutStops, y, {}, [this](NodeId stop) { return cutY(stop); }) -
        cutStops.begin());
    const auto distance = [&](int index) {
        const bool isGood = std::ranges::binary_search(goodStops, cutStops[index]);
        return std::abs(cutY(cutStops[index]) - y) * (isGood ? 0.4 : 1);
    };
    return below == count(cutStops) || (below > 0 && distance(below - 1) < distance(below)) ? below - 1
                                                                                            : below;
}

std::pair<double, double> Scene::spanOf(NodeRange nodes) const {
    auto first = std::ranges::lower_bound(rows, nodes.begin, {}, beginOf);
    const auto end = std::ranges::lower_bound(rows, nodes.end, {}, beginOf);
    if (first != rows.begin() && !first[-1].isHeader() && first[-1].member.nodes.overlaps(nodes))
        --first;
    while (first != end && first->isHeader() && !nodes.contains(first->member.nodes))
        ++first;
    // Only hidden nodes are covered, so the span is the gap where they would be.
    if (first == end)
        return {cutY(nodes.begin) - rowGap / 4, cutY(nodes.begin) + rowGap / 4};
    return {first->rect.top(), end[-1].rect.bottom()};
}

void Scene::indexEdges() {
    for (Edge& edge : edges) {
        // Edges only ever lead down.
        edge.top = edge.path.elementAt(0).y;
        edge.bottom = edge.path.currentPosition().y();
    }
    std::ranges::sort(edges, {}, &Edge::top);
    chunkBottoms.assign((edges.size() + edgesPerChunk - 1) / edgesPerChunk, 0);
    for (size_t index = 0; index < edges.size(); ++index)
        chunkBottoms[index / edgesPerChunk] =
            std::max(chunkBottoms[index / edgesPerChunk], edges[index].bottom);
}

std::vector<const Scene::Edge*> Scene::edgesBetween(double top, double bottom) const {
    std::vector<const Edge*> found;
    for (size_t index = 0; index < edges.size() && edges[index].top <= bottom; ++index) {
        if (chunkBottoms[index / edgesPerChunk] < top)
            index += edgesPerChunk - 1;
        else if (edges[index].bottom >= top)
            found.push_back(&edges[index]);
    }
    return found;
}

} // namespace seamline
