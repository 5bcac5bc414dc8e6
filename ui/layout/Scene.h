#pragma once

#include "core/graph/CallTree.h"
#include "core/study/Study.h"

#include <QPainterPath>

namespace seamline {

/// The geometry of a folded graph, with rows in execution order from top to bottom. Immutable, and
/// independent of cuts and checkpoints: moving those never lays out again.
struct Scene {
    static constexpr double rowHeight = 38;
    static constexpr double headerHeight = 26;
    static constexpr double rowGap = 20;

    struct Row {
        CallMember member;
        QRectF rect;
        QRectF box; ///< For the header of an open module: the frame around all of it.

        bool isHeader() const { return !box.isNull(); }
    };

    struct Edge {
        QPainterPath path;
        bool hasArrow = true;
    };

    std::shared_ptr<const Subject> subject;
    std::vector<Row> rows;
    std::vector<Edge> edges;
    std::vector<NodeId> cutStops;  ///< Ascending: the positions between rows.
    std::vector<NodeId> goodStops; ///< Those at good places.
    QPointF entry;                 ///< Where the model's inputs come in.
    QRectF bounds;

    /// The first row that ends below `y`, else the last.
    int rowAt(double y) const;
    /// The closed row nearest to `y`.
    const Row& leafNear(double y) const;
    const Row* findRow(const CallMember& member) const;

    /// Between two rows, or across the closed module that hides the position.
    double cutY(NodeId position) const;
    /// A good stop wins over one that is somewhat nearer.
    int cutStopNear(double y) const;
    /// The top and the bottom of the rows that show these nodes.
    std::pair<double, double> spanOf(NodeRange nodes) const;
};

/// Lays out each open module's members on their own, innermost first. Any thread may call this.
Scene buildScene(std::shared_ptr<const Subject> subject, const std::vector<bool>& openCalls,
                 bool showsShapeNodes);

} // namespace seamline
