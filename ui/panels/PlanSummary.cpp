#include "ui/panels/PlanSummary.h"

#include "core/base/Units.h"
#include "ui/document/Descriptions.h"
#include "ui/panels/MemoryParts.h"
#include "ui/support/Theme.h"

namespace seamline {
namespace {

constexpr double stepHeight = 92;
constexpr double deviceHeight = 44;
constexpr double footerHeight = 40;

} // namespace

PlanSummary::PlanSummary(Document& document, RunController& runs) : m_document(document), m_runs(runs) {
    setAccessibleName(tr("Estimate"));
    connect(&document, &Document::planChanged, this, &PlanSummary::refresh);
    connect(&runs, &RunController::started, this, &PlanSummary::refresh);
    connect(&runs, &RunController::ended, this, &PlanSummary::refresh);
    refresh();
}

void PlanSummary::refresh() {
    const Estimate& estimate = m_document.evaluation().estimate;
    setFixedHeight(static_cast<int>(stepHeight + deviceHeight * count(estimate.devices) + footerHeight));
    setAccessibleDescription(tr("%1 per step, %2. %3")
                                 .arg(qt(formatSeconds(estimate.stepSeconds)), qt(estimate.timeSource()),
                                      verdictOn(m_document.evaluation())));
    update();
}

void PlanSummary::paintStep(QPainter& painter, const QRectF& area) const {
    const Theme& theme = Theme::current();
    const Estimate& estimate = m_document.evaluation().estimate;
    const QString time = qt(formatSeconds(estimate.stepSeconds));
    drawLabel(painter, {area.left(), 10, area.width(), 20}, tr("Estimate"), theme.ink, uiFont(15, true));
    drawLabel(painter, {area.left() + 76, 10, area.width() - 76, 20}, qt(estimate.timeSource()),
              estimate.work.measuredSeconds > 0 ? theme.good : theme.mutedInk, uiFont(12), Qt::AlignRight);
    drawLabel(painter, {area.left(), 32, area.width(), 32}, time, theme.ink, uiFont(27, true));
    const double indent = QFontMetricsF(uiFont(27, true)).horizontalAdvance(time) + 10;
    drawLabel(painter, {area.left() + indent, 42, area.width() - indent, 20},
              tr("per step · %1 % idle").arg(qRound(100 * estimate.idleFraction)), theme.mutedInk,
              uiFont(13));

    const QRectF line(area.left(), 64, area.width(), 18);
    if (m_document.isPreviewing()) {
        const double change = estimate.stepSeconds - m_document.committed().estimate.stepSeconds;
        drawLabel(
            painter, line,
            tr("%1%2 since this drag began").arg(change < 0 ? "−" : "+", qt(formatSeconds(std::abs(change)))),
            change > 0 ? theme.bad : theme.good, uiFont(12));
    } else if (const Measurement* measured = m_runs.currentMeasurement()) {
        drawLabel(painter, line, tr("measured in a run: %1").arg(qt(formatSeconds(measured->stepSeconds))),
                  theme.good, uiFont(12, true));
    } else {
        drawLabel(painter, line, tr("%1 samples a step").arg(m_document.evaluation().samplesPerStep),
                  theme.mutedInk, uiFont(12));
    }
}

void PlanSummary::paintDevice(QPainter& painter, const QRectF& area, int index, double scaleBytes) const {
    const Theme& theme = Theme::current();
    const Estimate& estimate = m_document.evaluation().estimate;
    const DeviceEstimate& device = estimate.devices[index];
    const bool fits = device.spareBytes() >= 0;
    const QRectF text(area.left(), area.top(), area.width(), 18);
    QString figures =
        tr("%1 of %2").arg(qt(formatBytes(device.peak.total())), qt(formatBytes(device.spec.capacityBytes)));
    if (!fits)
        figures += tr(" · %1 over").arg(qt(formatBytes(-device.spareBytes())));
    else if (const Measurement* measured = m_runs.currentMeasurement())
        figures = tr("%1 · measured %2")
                      .arg(qt(formatBytes(device.peak.total())), qt(formatBytes(measured->peakBytes[index])));
    drawLabel(painter, text, deviceLabel(estimate, index), Theme::device(index), uiFont(13, true));
    drawLabel(painter, text.adjusted(46, 0, 0, 0), figures, fits ? theme.ink : theme.bad, uiFont(12, !fits),
              Qt::AlignRight);

    const QRectF bar(area.left(), area.top() + 21, area.width(), 14);
    const auto pixels = [&](int64_t bytes) { return bar.width() * static_cast<double>(bytes) / scaleBytes; };
    fillRounded(painter, bar, theme.tint(theme.edge, 0.14F), 2);
    double x = bar.left();
    for (const MemoryPart& part : memoryParts) {
        painter.fillRect(QRectF(x, bar.top(), pixels(device.peak.*part.bytes), bar.height()),
                         theme.*part.color);
        x += pixels(device.peak.*part.bytes);
    }
    const double limit = std::max(0.0, pixels(device.spec.capacityBytes - device.spec.reserveBytes));
    if (limit <= bar.width())
        painter.fillRect(QRectF(bar.left() + limit - 1, bar.top() - 3, 2, bar.height() + 6),
                         fits ? theme.ink : theme.bad);
}

void PlanSummary::paintEvent(QPaintEvent* /*event*/) {
    const Theme& theme = Theme::current();
    const Estimate& estimate = m_document.evaluation().estimate;
    QPainter painter(this);
    painter.setRenderHint(QPainter::Antialiasing);
    const QRectF area = QRectF(rect()).adjusted(14, 0, -14, 0);
    paintStep(painter, area);

    // A small model would be a sliver against its capacity. The scale holds still during a drag if it can.
    int64_t peak = 1;
    int64_t capacity = 1;
    for (const Estimate* source : {&estimate, &m_document.committed().estimate}) {
        for (const DeviceEstimate& device : source->devices) {
            peak = std::max(peak, device.peak.total());
            capacity = std::max(capacity, device.spec.capacityBytes);
        }
    }
    const double scaleBytes = capacity / 16 > peak ? 1.5 * static_cast<double>(peak)
                                                   : 1.04 * static_cast<double>(std::max(peak, capacity));
    double y = stepHeight;
    for (int index = 0; index < count(estimate.devices); ++index, y += deviceHeight)
        paintDevice(painter, {area.left(), y, area.width(), deviceHeight}, index, scaleBytes);

    double x = area.left();
    for (const MemoryPart& part : memoryParts) {
        painter.fillRect(QRectF(x, y + 4, 8, 8), theme.*part.color);
        drawLabel(painter, {x + 11, y, 90, 16}, part.title(), theme.mutedInk, uiFont(11));
        x += QFontMetricsF(uiFont(11)).horizontalAdvance(part.title()) + 22;
    }
    if (const int64_t reserve = estimate.devices.front().spec.reserveBytes; reserve > 0)
        drawLabel(painter, {area.left(), y + 18, area.width(), 16},
                  tr("A GPU must also keep %1 in reserve.").arg(qt(formatBytes(reserve))), theme.mutedInk,
                  uiFont(11));
}

} // namespace seamline
