#pragma once

#include "ui/document/Document.h"

#include <QWidget>

namespace seamline {

/// The estimated step, a row per device: forward passes pale, backward passes solid, and deferred weight
/// gradients outlined.
class ScheduleChart : public QWidget {
    Q_OBJECT

public:
    explicit ScheduleChart(Document& document);

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    void paintDevice(QPainter& painter, const QRectF& row, int device) const;

    Document& m_document;
};

} // namespace seamline
