#pragma once

#include "ui/charts/SchedulePainter.h"
#include "ui/document/RunController.h"

#include <QWidget>

namespace seamline {

/// The schedule of the document's plan, which zooms and pans in time. A click selects a pass's stage.
class ScheduleChart : public QWidget {
    Q_OBJECT

public:
    ScheduleChart(Document& document, RunController& runs);

    /// Lasts until the plan or the window changes.
    SchedulePainter geometryNow() const;

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void wheelEvent(QWheelEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    /// `fixed` is the share of the width that stays where it is.
    void zoomBy(double factor, double fixed);
    /// By a share of the width.
    void panBy(double share);
    int selectedStage() const;

    Document& m_document;
    RunController& m_runs;
    SchedulePainter::Window m_window;
    double m_pointerX = 0;
    int m_shownStage = none;
};

} // namespace seamline
