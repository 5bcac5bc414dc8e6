#pragma once

#include "ui/layout/Scene.h"

namespace seamline {

/// The nodes outside a range that feed it, and those that it feeds. Views without a row are looked through.
class Neighbours {
public:
    Neighbours() = default;
    Neighbours(const Scene& scene, NodeRange nodes);

    bool hasProducerIn(NodeRange range) const;
    bool hasConsumerIn(NodeRange range) const;
    bool isIncoming(const Scene::Edge& edge) const {
        return edge.to.contains(m_nodes) && hasProducerIn(edge.from);
    }
    bool isOutgoing(const Scene::Edge& edge) const {
        return edge.from.contains(m_nodes) && hasConsumerIn(edge.to);
    }

private:
    NodeRange m_nodes;
    // Ascending.
    std::vector<NodeId> m_producers;
    std::vector<NodeId> m_consumers;
};

} // namespace seamline
