#pragma once

#include "ui/document/RunController.h"

#include <QWidget>

namespace seamline {

/// Each device's peak memory by kind, against its capacity. It follows a drag, and a click selects the
/// device's first stage.
class MemoryBars : public QWidget {
    Q_OBJECT

public:
    MemoryBars(Document& document, RunController& runs);

protected:
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;

private:
    void refresh();
    /// Many devices take one line each.
    bool isCompact() const { return count(m_document.evaluation().estimate.devices) > 4; }
    int pitch() const { return isCompact() ? 20 : 38; }
    void paintDevice(QPainter& painter, const QRectF& area, int index, double scaleBytes) const;

    Document& m_document;
    RunController& m_runs;
};

} // namespace seamline
