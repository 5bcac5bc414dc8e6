#pragma once

#include "ui/document/RunController.h"

#include <QWidget>

namespace seamline {

/// The step time, and where that figure comes from. It follows a drag.
class PlanSummary : public QWidget {
    Q_OBJECT

public:
    PlanSummary(Document& document, RunController& runs);

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    void refresh();

    Document& m_document;
    RunController& m_runs;
    QString m_throughput;
};

} // namespace seamline
