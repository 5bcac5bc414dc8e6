#pragma once

#include <QDialog>
#include <QLineEdit>
#include <QPointer>
#include <QTreeWidget>

namespace seamline {

/// Finds any command of the menus by words of its name, and carries it out. It deletes itself.
class CommandPalette : public QDialog {
    Q_OBJECT

public:
    CommandPalette(const QList<QAction*>& menus, QWidget* parent);

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    void collect(const QList<QAction*>& actions, const QString& path);
    void filter();
    void carryOut(const QTreeWidgetItem* row);

    QLineEdit m_query;
    QTreeWidget m_list;
    std::vector<std::pair<QString, QPointer<QAction>>> m_commands;
};

} // namespace seamline
