#pragma once

#include "core/study/Limits.h"

#include <QWidget>

namespace seamline {

/// The shortest step against the memory of each device. A point can be chosen by mouse, or with the arrow
/// keys and Enter.
class TradeOffChart : public QWidget {
    Q_OBJECT

public:
    TradeOffChart();

    void setCurve(std::vector<CurvePoint> curve);
    const std::vector<CurvePoint>& curve() const { return m_curve; }
    QPointF positionOf(int index) const;

signals:
    void chosen(int index);

protected:
    void paintEvent(QPaintEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    QRectF plot() const { return QRectF(rect()).adjusted(64, 34, -40, -22); }
    void highlight(int index);

    std::vector<CurvePoint> m_curve;
    int m_current = 0;
};

} // namespace seamline
