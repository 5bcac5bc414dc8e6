#include "ui/canvas/Painting.h"
#include "ui/support/Theme.h"

#include <algorithm>

namespace seamline {
namespace {

/// Further out, edges would only grey the rows.
constexpr double leastZoomForEdges = 0.16;
constexpr double leastZoomForArrows = 0.4;

void paintArrow(QPainter& painter, const QPainterPath& path, const QColor& color) {
    const QPointF tip = path.currentPosition();
    const QLineF last = QLineF(path.elementAt(path.elementCount() - 2), tip).unitVector();
    const QPointF along(last.dx(), last.dy());
    const QPointF across(-along.y() * 3.5, along.x() * 3.5);
    painter.setPen(Qt::NoPen);
    painter.setBrush(color);
    painter.drawPolygon(QPolygonF{tip, tip - along * 7 + across, tip - along * 7 - across});
    painter.setBrush(Qt::NoBrush);
}

/// An edge can be millions of pixels tall, so the points of its straight parts are drawn in towards the
/// screen.
QPainterPath shortened(const Scene::Edge& edge, double top, double bottom) {
    QPainterPath path = edge.path;
    if (edge.top < top || edge.bottom > bottom)
        for (int index = 0; index < path.elementCount(); ++index)
            path.setElementPositionAt(index, path.elementAt(index).x,
                                      std::clamp<double>(path.elementAt(index).y, top, bottom));
    return path;
}

} // namespace

void paintEdges(QPainter& painter, const Frame& frame) {
    const Theme& theme = Theme::current();
    const Viewport& viewport = frame.viewport;
    if (viewport.zoom < leastZoomForEdges)
        return;
    const double top = viewport.toScene(0);
    const double bottom = viewport.toScene(viewport.size.height());
    std::vector<std::pair<double, bool>> cuts; // Each with whether it is in focus.
    for (const NodeId cut : frame.evaluation.markers.cuts)
        if (const double y = frame.scene().cutY(cut); y >= top && y <= bottom)
            cuts.emplace_back(y, frame.selection == Selection::cut(cut));
    if (frame.hovered.kind == Hit::Kind::NewCut)
        cuts.emplace_back(frame.scene().cutY(frame.hovered.nodes.begin), true);

    painter.save();
    painter.translate(viewport.offset);
    painter.scale(viewport.zoom, viewport.zoom);
    const auto paint = [&](const Scene::Edge& edge, const QColor& color, double pixels) {
        QPen pen(color, pixels);
        pen.setCosmetic(true);
        painter.setPen(pen);
        painter.drawPath(shortened(edge, top - 2 * Scene::rowGap, bottom + 2 * Scene::rowGap));
        if (edge.hasArrow && viewport.zoom >= leastZoomForArrows && edge.bottom < bottom + Scene::rowGap)
            paintArrow(painter, edge.path, color);
    };

    std::vector<std::pair<const Scene::Edge*, QColor>> lit;
    for (const Scene::Edge* edge : frame.scene().edgesBetween(top, bottom)) {
        const auto cut = std::ranges::find_if(
            cuts, [&](const auto& at) { return edge->top < at.first && at.first < edge->bottom; });
        if (frame.neighbours.isIncoming(*edge))
            lit.emplace_back(edge, theme.producer);
        else if (frame.neighbours.isOutgoing(*edge))
            lit.emplace_back(edge, theme.consumer);
        else if (cut != cuts.end())
            lit.emplace_back(edge, cut->second ? theme.accent : theme.ink);
        else
            paint(*edge, theme.edge, 1);
    }
    // Thick lines are slow to draw, and many of them are a blot.
    for (const auto& [edge, color] : lit)
        paint(*edge, color, lit.size() > 40 ? 1 : 2);
    painter.restore();
}

} // namespace seamline
