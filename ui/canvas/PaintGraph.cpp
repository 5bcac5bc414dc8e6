#include "core/base/Units.h"
#include "ui/canvas/Painting.h"
#include "ui/document/Descriptions.h"
#include "ui/support/Theme.h"

namespace seamline {
namespace {

constexpr double smallestReadableZoom = 0.45;

void paintArrow(QPainter& painter, const QPainterPath& path) {
    const QPointF tip = path.currentPosition();
    const QPointF along = QLineF(path.elementAt(path.elementCount() - 2), tip)
                              .unitVector()
                              .translated(-QPointF(path.elementAt(path.elementCount() - 2)))
                              .p2();
    const QPointF across(-along.y() * 3.5, along.x() * 3.5);
    painter.drawPolygon(QPolygonF{tip, tip - along * 7 + across, tip - along * 7 - across});
}

void paintEdges(QPainter& painter, const Scene& scene, const QRectF& visible) {
    const QColor color = Theme::current().edge;
    for (const Scene::Edge& edge : scene.edges) {
        // Edges only ever lead down.
        if (edge.path.elementAt(0).y > visible.bottom() || edge.path.currentPosition().y() < visible.top())
            continue;
        painter.strokePath(edge.path, QPen(color, 1.2));
        if (edge.hasArrow) {
            painter.setPen(Qt::NoPen);
            painter.setBrush(color);
            paintArrow(painter, edge.path);
        }
    }
}

void paintFoldMark(QPainter& painter, QPointF centre, bool isOpen) {
    painter.setPen(Qt::NoPen);
    painter.setBrush(Theme::current().ink);
    const QPolygonF mark =
        isOpen ? QPolygonF{{-4, -2}, {4, -2}, {0, 3}} : QPolygonF{{-2, -4}, {3, 0}, {-2, 4}};
    painter.drawPolygon(mark.translated(centre));
}

QString kindAndSize(const Frame& frame, const CallMember& member) {
    const int64_t parameters = frame.costs().sum(member.nodes).parameters;
    return kindOf(frame.graph(), member) + (parameters > 0 ? " · " + qt(formatCount(parameters)) : QString());
}

void paintHeader(QPainter& painter, const Frame& frame, const Scene::Row& row) {
    const Theme& theme = Theme::current();
    const QRectF& rect = row.rect;
    const double half = rect.width() / 2;
    paintFoldMark(painter, {rect.left() + 14, rect.center().y()}, true);
    drawLabel(painter, rect.adjusted(24, 0, -half, 0), nameOf(frame.graph(), row.member), theme.ink,
              uiFont(13, true));
    drawLabel(painter, rect.adjusted(half, 0, -10, 0), kindAndSize(frame, row.member), theme.mutedInk,
              uiFont(11), Qt::AlignRight);
}

void paintCard(QPainter& painter, const Frame& frame, const Scene::Row& row) {
    const Theme& theme = Theme::current();
    const QRectF& rect = row.rect;
    const bool isHovered = frame.hovered == Hit{Hit::Kind::Row, row.member.nodes, row.member.call};
    const bool isUnknown = frame.costs().sum(row.member.nodes).unknownNodes > 0;
    QPen outline(isHovered ? theme.edge : theme.tint(theme.edge, 0.45F), 1);
    if (frame.isSelected(row.member))
        outline = QPen(theme.accent, 2);
    else if (isUnknown)
        outline = QPen(theme.bad, 1, Qt::DashLine);
    fillRounded(painter, rect, theme.surface, 7, outline);
    fillRounded(painter, {rect.left() + 2, rect.top() + 6, 4, rect.height() - 12},
                Theme::device(frame.evaluation.deviceOf(row.member.nodes.begin)), 2);
    if (frame.viewport.zoom < smallestReadableZoom)
        return;

    const bool isModule = row.member.call != none;
    if (isModule)
        paintFoldMark(painter, {rect.left() + 17, rect.center().y()}, false);
    const QString name = nameOf(frame.graph(), row.member);
    const QString shape = shapeOf(frame.graph(), row.member.nodes);
    const QRectF text = rect.adjusted(isModule ? 27 : 15, 3, -10, -3);
    const double nameWidth = std::min(QFontMetricsF(uiFont(13, true)).horizontalAdvance(name) + 2,
                                      text.width() - QFontMetricsF(uiFont(11)).horizontalAdvance(shape) - 10);
    const QRectF details = text.adjusted(std::max(nameWidth, 60.0) + 8, 0, 0, -text.height() / 2);
    drawLabel(painter, {text.topLeft(), QSizeF(std::max(nameWidth, 60.0), text.height())}, name, theme.ink,
              uiFont(13, true));
    drawLabel(painter, details, kindAndSize(frame, row.member), theme.mutedInk, uiFont(11), Qt::AlignRight);
    drawLabel(painter, details.translated(0, details.height()), shape, theme.mutedInk, uiFont(11),
              Qt::AlignRight);
}

void paintInputs(QPainter& painter, const Frame& frame) {
    QStringList inputs;
    for (const ValueId input : frame.graph().inputs)
        inputs << qt(frame.graph().values[input].name + " " + frame.graph().type(input).toString());
    const QRectF bounds = frame.scene().bounds;
    drawLabel(painter, {bounds.left(), -22, bounds.width(), 20}, inputs.join("  ·  "),
              Theme::current().mutedInk, uiFont(11), Qt::AlignHCenter);
}

} // namespace

void paintGraph(QPainter& painter, const Frame& frame) {
    const Theme& theme = Theme::current();
    const Viewport& viewport = frame.viewport;
    const QRectF area = viewport.graphArea();
    const QRectF visible(viewport.toScene(area.topLeft()), viewport.toScene(area.bottomRight()));
    painter.save();
    painter.setClipRect(area);
    painter.translate(viewport.offset);
    painter.scale(viewport.zoom, viewport.zoom);

    QColor veil = theme.surface;
    veil.setAlphaF(0.35F);
    for (const Scene::Row& row : frame.scene().rows)
        if (row.isHeader() && row.box.intersects(visible))
            // Cut down to the screen, because a frame can be millions of pixels tall.
            fillRounded(painter, row.box & visible.adjusted(-20, -20, 20, 20), veil, 9,
                        frame.isSelected(row.member) ? QPen(theme.accent, 2)
                                                     : QPen(theme.tint(theme.edge, 0.35F), 1));
    paintEdges(painter, frame.scene(), visible);
    paintInputs(painter, frame);
    for (const Scene::Row& row : frame.visibleRows()) {
        if (!row.isHeader())
            paintCard(painter, frame, row);
        else if (viewport.zoom >= smallestReadableZoom)
            paintHeader(painter, frame, row);
    }
    painter.restore();
}

} // namespace seamline
