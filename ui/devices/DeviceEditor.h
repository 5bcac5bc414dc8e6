#pragma once

#include "ui/devices/DeviceTableModel.h"
#include "ui/document/HardwareActions.h"

#include <QDialog>
#include <QTableView>

namespace seamline {

/// Edits the plan's devices one by one, while the window follows.
class DeviceEditor : public QDialog {
    Q_OBJECT

public:
    DeviceEditor(Document& document, HardwareActions& hardware, QWidget* parent);

private:
    int currentRow() const { return std::max(m_table.currentIndex().row(), 0); }
    /// Another number of devices places the cuts anew.
    void changeList(const QString& act, const std::function<void(DeviceChoices&)>& edit);
    void moveBy(int rows);

    Document& m_document;
    DeviceTableModel m_model;
    QTableView m_table;
};

} // namespace seamline
