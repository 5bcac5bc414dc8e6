#pragma once

#include "ui/layout/Scene.h"
#include "ui/layout/Scope.h"

namespace seamline {

/// One row of a scope: a closed member, an open one with its contents, or the point of entry or exit.
struct LayoutItem {
    NodeRange nodes;
    QSizeF size;
    std::vector<Scene::Row> rows;
    std::vector<Scene::Edge> edges;
    double entryX = 0;
    double exitX = 0;
    QPointF origin; ///< Within the scope around it.

    bool isCard() const { return rows.size() == 1; }
    QRectF rect() const { return {origin, size}; }
};

/// Places one item for each row of the scope, routes the edges, and returns all that as one item.
LayoutItem arrange(const Scope& scope, std::vector<LayoutItem> items, bool hasHeader);

} // namespace seamline
