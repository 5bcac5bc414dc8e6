#pragma once

#include <QList>
#include <QObject>

class QAction;
class QDockWidget;
class QMainWindow;
class QTabWidget;

namespace seamline {

/// The panels around the graph. Their places and sizes are remembered.
class Docks : public QObject {
    Q_OBJECT

public:
    struct Contents {
        QWidget* modules;
        QWidget* plan;
        QWidget* inspector;
        QTabWidget* details;
    };

    /// The window owns this.
    Docks(QMainWindow& window, const Contents& contents);

    void remember() const;
    /// Shows the dock and the tab that hold a panel.
    void raise(QWidget* panel);
    /// For the View menu.
    QList<QAction*> actions();

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    void arrange();
    void showTitles(bool shows);
    void focusNext(int direction);

    QMainWindow& m_window;
    QTabWidget* m_tabs;
    QList<QDockWidget*> m_docks; ///< In the order of Contents.
    bool m_isPlaced = false;
};

} // namespace seamline
