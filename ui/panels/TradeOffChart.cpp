#include "ui/panels/TradeOffChart.h"

#include "core/base/Units.h"
#include "ui/support/Theme.h"

#include <QMouseEvent>
#include <QPainter>

#include <cmath>
#include <ranges>

namespace seamline {

TradeOffChart::TradeOffChart() {
    setAccessibleName(tr("Step time against memory"));
    setMinimumSize(240, 100);
    setMouseTracking(true);
    setFocusPolicy(Qt::StrongFocus);
}

void TradeOffChart::setCurve(std::vector<CurvePoint> curve) {
    m_curve = std::move(curve);
    highlight(0);
}

void TradeOffChart::highlight(int index) {
    m_current = std::max(std::min(index, count(m_curve) - 1), 0);
    setAccessibleDescription(m_curve.empty()
                                 ? QString()
                                 : tr("%1 each: %2 a step, with %3")
                                       .arg(qt(formatBytes(m_curve[m_current].memoryBytes)),
                                            qt(formatSeconds(m_curve[m_current].found.score.seconds)),
                                            qt(outlineOf(m_curve[m_current].found.plan))));
    update();
}

/// Memory is on a logarithmic scale, and time spans only its range.
QPointF TradeOffChart::positionOf(int index) const {
    const auto share = [&](const auto& figure) {
        const double range = figure(m_curve.back()) - figure(m_curve.front());
        return range == 0 ? 0.5 : (figure(m_curve[index]) - figure(m_curve.front())) / range;
    };
    return {plot().left() +
                plot().width() * share([](const CurvePoint& point) { return std::log(point.memoryBytes); }),
            plot().top() +
                plot().height() * share([](const CurvePoint& point) { return point.found.score.seconds; })};
}

void TradeOffChart::paintEvent(QPaintEvent* /*event*/) {
    const Theme& theme = Theme::current();
    QPainter painter(this);
    painter.fillRect(rect(), theme.surface);
    if (m_curve.empty())
        return;
    painter.setRenderHint(QPainter::Antialiasing);
    const QRectF area = plot();
    drawLabel(painter, {area.left(), 4, width() - area.left() - 4, 18},
              tr("%1. Click to use it.").arg(accessibleDescription()), theme.ink, uiFont(12));
    for (const int index : {0, count(m_curve) - 1}) {
        const double y = positionOf(index).y();
        painter.setPen(theme.line);
        painter.drawLine(QLineF(area.left(), y, area.right(), y));
        drawLabel(painter, {0, y - 8, area.left() - 10, 16},
                  qt(formatSeconds(m_curve[index].found.score.seconds)), theme.mutedInk, uiFont(11),
                  Qt::AlignRight);
    }

    QPolygonF line;
    for (int index = 0; index < count(m_curve); ++index)
        line << positionOf(index);
    painter.setPen(QPen(theme.accent, 2));
    painter.drawPolyline(line);
    double labelledUpTo = 0;
    for (int index = 0; index < count(m_curve); ++index) {
        const double radius = index == m_current ? 5.5 : 3.5;
        painter.setPen(QPen(theme.accent, 1.5));
        painter.setBrush(index == m_current ? theme.accent : theme.surface);
        painter.drawEllipse(line[index], radius, radius);
        if (const QRectF label(line[index].x() - 30, area.bottom() + 6, 60, 16);
            label.left() >= labelledUpTo) {
            drawLabel(painter, label, qt(formatBytes(m_curve[index].memoryBytes)), theme.mutedInk, uiFont(11),
                      Qt::AlignHCenter);
            labelledUpTo = label.right();
        }
    }
}

void TradeOffChart::mouseMoveEvent(QMouseEvent* event) {
    if (!m_curve.empty())
        highlight(std::ranges::min(std::views::iota(0, count(m_curve)), {}, [&](int index) {
            return std::abs(positionOf(index).x() - event->position().x());
        }));
}

void TradeOffChart::mousePressEvent(QMouseEvent* event) {
    mouseMoveEvent(event);
    if (!m_curve.empty() && event->button() == Qt::LeftButton)
        emit chosen(m_current);
}

void TradeOffChart::keyPressEvent(QKeyEvent* event) {
    if (event->key() == Qt::Key_Left || event->key() == Qt::Key_Right)
        highlight(m_current + (event->key() == Qt::Key_Left ? -1 : 1));
    else if ((event->key() == Qt::Key_Return || event->key() == Qt::Key_Enter) && !m_curve.empty())
        emit chosen(m_current);
    else
        QWidget::keyPressEvent(event);
}

} // namespace seamline
