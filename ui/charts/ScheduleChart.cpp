#include "ui/charts/ScheduleChart.h"

#include "core/base/Units.h"
#include "ui/support/Theme.h"

#include <QMouseEvent>
#include <QToolTip>

#include <algorithm>
#include <cmath>
#include <utility>

namespace seamline {

ScheduleChart::ScheduleChart(Document& document, RunController& runs) : m_document(document), m_runs(runs) {
    setAccessibleName(tr("Schedule chart"));
    setAttribute(Qt::WA_OpaquePaintEvent);
    setFocusPolicy(Qt::StrongFocus);
    setMinimumHeight(80);
    connect(&document, &Document::planChanged, this, qOverload<>(&QWidget::update));
    connect(&runs, &RunController::ended, this, qOverload<>(&QWidget::update));
    connect(&document, &Document::selectionChanged, this, [this] {
        if (std::exchange(m_shownStage, selectedStage()) != selectedStage())
            update();
    });
}

SchedulePainter ScheduleChart::geometryNow() const {
    return {m_document.evaluation(), m_runs.currentMeasurement(), rect(), m_window};
}

int ScheduleChart::selectedStage() const {
    const Selection& selection = m_document.selection();
    return selection.kind == Selection::Kind::Stage
               ? m_document.evaluation().markers.stageOf(selection.nodes.begin)
               : none;
}

void ScheduleChart::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(this);
    geometryNow().paint(painter, selectedStage());
}

bool ScheduleChart::event(QEvent* event) {
    if (event->type() != QEvent::ToolTip)
        return QWidget::event(event);
    const auto& help = *static_cast<QHelpEvent*>(event);
    QString text = tr("Ctrl+wheel zooms, and a drag pans.");
    if (const std::optional<SchedulePainter::Bar> bar = geometryNow().barAt(help.pos()))
        text = tr("%1\n%2, %3")
                   .arg(qt(m_document.evaluation()
                               .program.devices[bar->device]
                               .actions[bar->time.action]
                               .describe()),
                        qt(formatSeconds(bar->time.endSeconds - bar->time.beginSeconds)),
                        bar->isMeasured ? tr("measured") : tr("estimated"));
    QToolTip::showText(help.globalPos(), plainTip(text), this);
    return true;
}

void ScheduleChart::zoomBy(double factor, double fixed) {
    const double before = m_window.end - m_window.begin;
    const double after = std::clamp(before / factor, 1e-5, 1.0);
    m_window.begin += (before - after) * fixed;
    m_window.end = m_window.begin + after;
    panBy(0);
}

void ScheduleChart::panBy(double share) {
    const double length = std::min(m_window.end - m_window.begin, 1.0);
    m_window.begin = std::clamp(m_window.begin + share * length, 0.0, 1 - length);
    m_window.end = m_window.begin + length;
    update();
}

void ScheduleChart::wheelEvent(QWheelEvent* event) {
    const QRectF plot = geometryNow().plot();
    if (event->modifiers().testFlag(Qt::ControlModifier))
        zoomBy(std::pow(1.25, event->angleDelta().y() / 120.0),
               std::clamp((event->position().x() - plot.left()) / plot.width(), 0.0, 1.0));
    else
        panBy(-(event->angleDelta().x() + event->angleDelta().y()) / 1200.0);
}

void ScheduleChart::mousePressEvent(QMouseEvent* event) {
    m_pointerX = event->position().x();
    const Program& program = m_document.evaluation().program;
    const std::optional<SchedulePainter::Bar> bar = geometryNow().barAt(event->position());
    if (const int stage = bar ? program.devices[bar->device].actions[bar->time.action].stage : none;
        stage != none)
        m_document.reveal(Selection::stage(program.stages[stage].nodes));
    else if (selectedStage() != none)
        m_document.select({});
}

void ScheduleChart::mouseMoveEvent(QMouseEvent* event) {
    const double x = event->position().x();
    panBy((std::exchange(m_pointerX, x) - x) / geometryNow().plot().width());
}

void ScheduleChart::keyPressEvent(QKeyEvent* event) {
    const std::vector<Stage>& stages = m_document.evaluation().program.stages;
    switch (const int key = event->key()) {
    case Qt::Key_Left:
    case Qt::Key_Right:
        return panBy(key == Qt::Key_Left ? -0.2 : 0.2);
    case Qt::Key_Plus:
    case Qt::Key_Equal:
    case Qt::Key_Minus:
        return zoomBy(key == Qt::Key_Minus ? 0.5 : 2, 0.5);
    case Qt::Key_Up:
    case Qt::Key_Down:
        return m_document.reveal(Selection::stage(
            stages[std::clamp(selectedStage() + (key == Qt::Key_Up ? -1 : 1), 0, count(stages) - 1)].nodes));
    case Qt::Key_Escape:
        return m_document.select({});
    default:
        QWidget::keyPressEvent(event);
    }
}

} // namespace seamline
