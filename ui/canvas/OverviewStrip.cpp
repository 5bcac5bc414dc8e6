#include "ui/canvas/OverviewStrip.h"

#include "core/graph/Outline.h"
#include "ui/document/Descriptions.h"
#include "ui/support/Theme.h"

#include <QMouseEvent>

namespace seamline {
namespace {

constexpr double margin = 14;
constexpr double bracketY = 26;
constexpr double blocksTop = 34;
constexpr double blocksBottom = 66;

} // namespace

OverviewStrip::OverviewStrip(Document& document) : m_document(document), m_drag(document) {
    setFixedHeight(88);
    setMouseTracking(true);
    setFocusPolicy(Qt::ClickFocus);
    setAccessibleName(tr("Overview"));
    connect(&document, &Document::planChanged, this, &OverviewStrip::refresh);
    connect(&document, &Document::selectionChanged, this, qOverload<>(&QWidget::update));
    refresh();
}

void OverviewStrip::refresh() {
    if (m_subject != m_document.evaluation().subject) {
        m_subject = m_document.evaluation().subject;
        m_units = unitsOf(m_subject->graph(), outlineOpenCalls(m_subject->graph()));
        m_starts.clear();
        for (const CallMember& unit : m_units)
            m_starts.push_back(unit.nodes.begin);
    }
    update();
}

double OverviewStrip::unitWidth() const {
    return (width() - 2 * margin) / count(m_units);
}

int OverviewStrip::unitAt(double x) const {
    return std::clamp(static_cast<int>((x - margin) / unitWidth()), 0, count(m_units) - 1);
}

CallMember OverviewStrip::memberOf(int unit) const {
    const CallId call = m_units[unit].call;
    return call == none ? m_units[unit] : CallMember{call, m_subject->graph().calls[call].nodes};
}

double OverviewStrip::xOf(NodeId position) const {
    const auto unit = std::ranges::upper_bound(m_starts, position) - m_starts.begin() - 1;
    const NodeRange nodes = memberOf(static_cast<int>(unit)).nodes;
    const double within =
        std::clamp(static_cast<double>(position - nodes.begin) / (nodes.end - nodes.begin), 0.0, 1.0);
    return margin + unitWidth() * (static_cast<double>(unit) + within);
}

NodeId OverviewStrip::cutNear(double x) const {
    for (const NodeId cut : m_document.evaluation().markers.cuts)
        if (std::abs(xOf(cut) - x) <= 7)
            return cut;
    return none;
}

void OverviewStrip::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(this);
    painter.fillRect(rect(), Theme::current().surface);
    painter.fillRect(0, 0, width(), 1, Theme::current().line);
    painter.fillRect(0, height() - 1, width(), 1, Theme::current().line);
    painter.setRenderHint(QPainter::Antialiasing);
    paintUnits(painter);
    paintMarkers(painter);
}

void OverviewStrip::paintUnits(QPainter& painter) const {
    const Theme& theme = Theme::current();
    const Evaluation& evaluation = m_document.evaluation();
    int64_t most = 1;
    for (const CallMember& unit : m_units)
        most = std::max(most, evaluation.costs().sum(unit.nodes).forwardFlops());
    const double gap = unitWidth() > 8 ? 1.5 : 0;
    for (int index = 0; index < count(m_units); ++index) {
        const CallMember member = memberOf(index);
        const double share =
            static_cast<double>(evaluation.costs().sum(m_units[index].nodes).forwardFlops()) /
            static_cast<double>(most);
        const double height = 6 + (blocksBottom - blocksTop - 6) * share;
        const QRectF block(margin + index * unitWidth() + gap, blocksBottom - height, unitWidth() - 2 * gap,
                           height);
        const bool isSelected = m_document.selection().kind == Selection::Kind::Member &&
                                member.nodes.contains(m_document.selection().nodes);
        fillRounded(
            painter, block,
            theme.tint(Theme::device(evaluation.deviceOf(member.nodes.begin)), isSelected ? 1 : 0.55F),
            2 * gap);

        QString name = nameOf(evaluation.graph(), member);
        if (QFontMetricsF(uiFont(10)).horizontalAdvance(name) > block.width() ||
            (name.contains('.') && unitWidth() < 64))
            name = name.section('.', -1);
        if (unitWidth() >= 16)
            drawLabel(painter, {block.left(), blocksBottom + 3, block.width(), 14}, name, theme.mutedInk,
                      uiFont(10), Qt::AlignHCenter);
    }
}

void OverviewStrip::paintMarkers(QPainter& painter) const {
    const Theme& theme = Theme::current();
    const Evaluation& evaluation = m_document.evaluation();
    for (const NodeRange region : evaluation.markers.regions) {
        const double left = xOf(region.begin) + 2;
        const double right = std::max(xOf(region.end) - 2, left + 1);
        painter.setPen(
            QPen(m_document.selection() == Selection::region(region) ? theme.accent : theme.ink, 1.5));
        painter.drawPolyline(
            QPolygonF{{left, bracketY + 5}, {left, bracketY}, {right, bracketY}, {right, bracketY + 5}});
    }
    for (const NodeRange range : evaluation.markers.offloads)
        painter.fillRect(QRectF(xOf(range.begin) + 1, blocksBottom + 1,
                                std::max(xOf(range.end) - xOf(range.begin) - 2, 1.0), 2.5),
                         m_document.selection() == Selection::offload(range) ? theme.accent : theme.ink);
    for (int index = 0; index < count(evaluation.program.stages); ++index) {
        const Stage& stage = evaluation.program.stages[index];
        const double left = xOf(stage.nodes.begin);
        drawLabel(painter, {left + 9, 4, xOf(stage.nodes.end) - left - 12, 18},
                  tr("Stage %1 · %2").arg(index).arg(deviceLabel(evaluation.estimate, stage.device)),
                  Theme::device(stage.device), uiFont(12, true));
        if (index == 0)
            continue;
        const QPen pen(m_document.selection() == Selection::cut(stage.nodes.begin) ? theme.accent : theme.ink,
                       1.8);
        painter.setPen(pen);
        painter.drawLine(QLineF(left, 6, left, blocksBottom + 4));
        fillRounded(painter, {left - 4.5, blocksTop + 2, 9, 22},
                    std::ranges::count(evaluation.markers.pins.cuts, stage.nodes.begin) > 0 ? theme.bad
                                                                                            : theme.surface,
                    4, pen);
    }
}

void OverviewStrip::mousePressEvent(QMouseEvent* event) {
    if (event->button() != Qt::LeftButton)
        return;
    const QPointF point = event->position();
    const CallMember member = memberOf(unitAt(point.x()));
    const Markers& markers = m_document.evaluation().markers;
    const auto covering = std::ranges::find_if(
        markers.regions, [&](NodeRange region) { return region.contains(member.nodes); });
    if (const NodeId cut = cutNear(point.x()); cut != none)
        m_drag.beginCut(cut);
    else if (std::abs(point.y() - bracketY) > 7)
        emit memberClicked(member);
    else if (covering != markers.regions.end())
        m_document.select(Selection::region(*covering));
    else
        m_drag.beginRegion(member.nodes);
}

void OverviewStrip::mouseMoveEvent(QMouseEvent* event) {
    const QPointF point = event->position();
    if (m_drag.state() == MarkerDrag::State::MovingCut) {
        // Without modules a unit is one node, and most places between two are poor.
        const GoodPlaces& places = m_subject->goodPlaces();
        const std::vector<NodeId> good =
            places.followsModules() ? std::vector<NodeId>() : places.cuts(Grain::Narrow);
        const auto distance = [&](NodeId stop) { return std::abs(xOf(stop) - point.x()); };
        if (const auto nearest = std::ranges::min_element(good, {}, distance); nearest != good.end())
            m_drag.moveCut(good, static_cast<int>(nearest - good.begin()));
        else
            m_drag.moveCut(m_starts, unitAt(point.x() + unitWidth() / 2));
    } else if (m_drag.state() == MarkerDrag::State::StretchingRegion) {
        m_drag.stretchRegion(memberOf(unitAt(point.x())).nodes);
    } else {
        const bool isOnBrackets = std::abs(point.y() - bracketY) <= 7;
        setCursor(cutNear(point.x()) != none ? Qt::SizeHorCursor
                  : isOnBrackets             ? Qt::CrossCursor
                                             : Qt::ArrowCursor);
        setToolTip(isOnBrackets ? tr("Drag to checkpoint")
                                : plainTip(nameOf(m_subject->graph(), memberOf(unitAt(point.x())))));
    }
}

void OverviewStrip::mouseReleaseEvent(QMouseEvent* /*event*/) {
    m_drag.finish();
}

void OverviewStrip::keyPressEvent(QKeyEvent* event) {
    if (event->key() == Qt::Key_Escape)
        m_drag.cancel();
    else
        QWidget::keyPressEvent(event);
}

} // namespace seamline
