#pragma once

#include "ui/document/Document.h"

#include <QWidget>

class QComboBox;
class QDialog;

namespace seamline {

/// The row of controls for the plan's settings. Each change is one undo step.
class PlanControls : public QWidget {
    Q_OBJECT

public:
    explicit PlanControls(Document& document);

    /// Opens the dialog with those that have no room in the row.
    void showSettings();
    void showSharding();
    void showJob();

signals:
    void traceWanted();

private:
    void addToRow(QComboBox* box);
    void addDevices();
    void addSchedule();
    void addSizes();
    void addSharding();
    void addMoreSettings();

    Document& m_document;
    QLayout* m_row;
    QDialog* m_settings = nullptr;
    QDialog* m_sharding = nullptr;
    QDialog* m_job = nullptr;
};

} // namespace seamline
