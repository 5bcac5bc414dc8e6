#include "ui/panels/ScheduleChart.h"

#include "core/base/Units.h"
#include "ui/document/Descriptions.h"
#include "ui/support/Theme.h"

#include <cmath>

namespace seamline {
namespace {

/// 1, 2 or 5 times a power of ten.
double roundStep(double least) {
    const double power = std::pow(10, std::floor(std::log10(least)));
    for (const double factor : {1, 2, 5})
        if (factor * power >= least)
            return factor * power;
    return 10 * power;
}

} // namespace

ScheduleChart::ScheduleChart(Document& document) : m_document(document) {
    setAccessibleName(tr("Schedule"));
    setMinimumHeight(80);
    connect(&document, &Document::planChanged, this, qOverload<>(&QWidget::update));
}

void ScheduleChart::paintEvent(QPaintEvent* /*event*/) {
    const Theme& theme = Theme::current();
    const Estimate& estimate = m_document.evaluation().estimate;
    QPainter painter(this);
    painter.fillRect(rect(), theme.surface);
    painter.setRenderHint(QPainter::Antialiasing);
    if (estimate.stepSeconds <= 0)
        return;

    const QRectF plot = QRectF(rect()).adjusted(70, 8, -16, -24);
    const double pitch = std::min(40.0, plot.height() / count(estimate.devices));
    for (int device = 0; device < count(estimate.devices); ++device) {
        const QRectF row(plot.left(), plot.top() + device * pitch, plot.width(), pitch * 0.86);
        if (pitch >= 12)
            drawLabel(painter, {14, row.top(), 54, row.height()}, deviceLabel(estimate, device),
                      Theme::device(device), uiFont(12, true));
        paintDevice(painter, row, device);
    }
    const double step = roundStep(estimate.stepSeconds * 110 / std::max(plot.width(), 110.0));
    for (int tick = 0; tick * step <= estimate.stepSeconds * 0.97; ++tick)
        drawLabel(painter,
                  {plot.left() + plot.width() * tick * step / estimate.stepSeconds,
                   plot.top() + pitch * count(estimate.devices), 80, 18},
                  qt(formatSeconds(tick * step)), theme.mutedInk, uiFont(11));
}

void ScheduleChart::paintDevice(QPainter& painter, const QRectF& row, int device) const {
    const Theme& theme = Theme::current();
    const Evaluation& evaluation = m_document.evaluation();
    const std::vector<Action>& actions = evaluation.program.devices[device].actions;
    const double pixelsPerSecond = row.width() / evaluation.estimate.stepSeconds;
    const bool hasSeveralStages = evaluation.program.stages.size() > evaluation.program.devices.size();
    double paintedUpTo = 0;
    for (size_t index = 0; index < actions.size(); ++index) {
        const Interval interval = evaluation.estimate.devices[device].timeline[index];
        QRectF bar(row.left() + interval.beginSeconds * pixelsPerSecond, row.top(),
                   (interval.endSeconds - interval.beginSeconds) * pixelsPerSecond, row.height());
        const Action& action = actions[index];
        const bool isPass = action.isPass();
        // One sliver a pixel is all that can be seen.
        if (bar.width() < 1 && (!isPass || bar.right() < paintedUpTo + 1))
            continue;
        bar.setWidth(bar.width() > 4 ? bar.width() - 1.5 : std::max(bar.width(), 1.0));
        paintedUpTo = bar.right();
        const bool isSolid =
            action.kind == Action::Kind::Backward || action.kind == Action::Kind::InputGradient;
        const float strength = isSolid ? 0.92F : action.kind == Action::Kind::Forward ? 0.38F : 0.16F;
        const QColor color = isPass ? theme.tint(Theme::device(device), strength) : theme.optimizer;
        fillRounded(painter, bar, color, std::min(3.0, bar.width() / 3),
                    action.kind == Action::Kind::WeightGradient
                        ? QPen(theme.tint(Theme::device(device), 0.7F), 1)
                        : Qt::NoPen);

        QString label = action.kind == Action::Kind::OptimizerStep ? tr("update") : QString();
        if (isPass)
            label = qt(hasSeveralStages ? action.pass().toString()
                                        : letterOf(action.pass().kind) + std::to_string(action.microbatch));
        if (bar.height() >= 11 && QFontMetricsF(uiFont(11)).horizontalAdvance(label) + 2 < bar.width())
            drawLabel(painter, bar, label, isSolid ? QColor(Qt::white) : theme.ink, uiFont(11),
                      Qt::AlignHCenter);
    }
}

} // namespace seamline
