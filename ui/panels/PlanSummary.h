#pragma once

#include "ui/document/RunController.h"

#include <QWidget>

namespace seamline {

/// The step time, and each device's peak memory by kind against its capacity. Follows a drag live.
class PlanSummary : public QWidget {
    Q_OBJECT

public:
    PlanSummary(Document& document, RunController& runs);

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    void refresh();

    void paintStep(QPainter& painter, const QRectF& area) const;
    void paintDevice(QPainter& painter, const QRectF& area, int index, double scaleBytes) const;

    Document& m_document;
    RunController& m_runs;
};

} // namespace seamline
