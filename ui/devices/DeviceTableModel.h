#pragma once

#include "ui/document/Document.h"

#include <QAbstractTableModel>

namespace seamline {

/// The plan's devices, one to a row. Each edit is an undo step, and an empty cell means the device's default.
class DeviceTableModel : public QAbstractTableModel {
    Q_OBJECT

public:
    enum Column : uint8_t { Kind, Memory, Reserve, Host, Link, Network, Stages, ColumnCount };
    /// The texts that a cell suggests.
    static constexpr int choicesRole = Qt::UserRole;

    explicit DeviceTableModel(Document& document);

    int rowCount(const QModelIndex& parent = {}) const override {
        return parent.isValid() ? 0 : count(m_shown->plan.devices);
    }
    int columnCount(const QModelIndex& parent = {}) const override {
        return parent.isValid() ? 0 : ColumnCount;
    }
    QVariant data(const QModelIndex& index, int role) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;
    Qt::ItemFlags flags(const QModelIndex& index) const override;
    bool setData(const QModelIndex& index, const QVariant& value, int role) override;

private:
    void follow();
    /// What the plan says, which may be nothing, and what that comes to.
    std::pair<std::string, std::string> textsOf(const QModelIndex& index) const;

    Document& m_document;
    std::shared_ptr<const Evaluation> m_shown;
};

} // namespace seamline
