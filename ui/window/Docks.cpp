#include "ui/window/Docks.h"

#include "ui/support/Actions.h"
#include "ui/support/Preferences.h"

#include <QApplication>
#include <QDockWidget>
#include <QMainWindow>
#include <QMenu>
#include <QTabWidget>

#include <algorithm>
#include <utility>

namespace seamline {

Docks::Docks(QMainWindow& window, const Contents& contents)
    : QObject(&window), m_window(window), m_tabs(contents.details) {
    const auto add = [&](const char* name, const QString& title, QWidget* content) {
        auto* dock = new QDockWidget(title, &window);
        dock->setObjectName(name);
        dock->setWidget(content);
        m_docks << dock;
    };
    add("modulesDock", tr("Modules"), contents.modules);
    add("planDock", tr("Plan"), contents.plan);
    add("inspectorDock", tr("Inspector"), contents.inspector);
    add("detailsDock", tr("Details"), contents.details);
    window.setCorner(Qt::BottomRightCorner, Qt::RightDockWidgetArea);
    window.setDockOptions(QMainWindow::AllowNestedDocks | QMainWindow::AllowTabbedDocks);
    window.setContextMenuPolicy(Qt::PreventContextMenu);
    window.installEventFilter(this);
    arrange();
    showTitles(preferences().value("docks/titles").toBool());
    m_tabs->setCurrentIndex(preferences().value("docks/tab").toInt());
}

/// Sizes mean something only once the window has its own.
bool Docks::eventFilter(QObject* /*watched*/, QEvent* event) {
    if (event->type() == QEvent::Show && !std::exchange(m_isPlaced, true)) {
        if (!m_window.restoreState(preferences().value("docks/state").toByteArray()))
            arrange();
    }
    return false;
}

void Docks::arrange() {
    const QList areas = {Qt::LeftDockWidgetArea, Qt::RightDockWidgetArea, Qt::RightDockWidgetArea,
                         Qt::BottomDockWidgetArea};
    for (int index = 0; index < m_docks.size(); ++index) {
        m_docks[index]->setFloating(false);
        m_window.addDockWidget(areas[index], m_docks[index]);
        m_docks[index]->show();
    }
    const QSize size = m_window.window()->size();
    // With room for a suggestion.
    const int plan = std::clamp(m_docks[1]->widget()->sizeHint().height() + 40, 230, 380);
    m_window.resizeDocks({m_docks[0], m_docks[1]},
                         {size.width() < 1450 ? 196 : 236, size.width() < 1450 ? 300 : 320}, Qt::Horizontal);
    m_window.resizeDocks({m_docks[1], m_docks[2]}, {plan, std::max(m_window.height() - 120 - plan, 100)},
                         Qt::Vertical);
    m_window.resizeDocks({m_docks[3]}, {std::clamp(size.height() / 4, 186, 280)}, Qt::Vertical);
}

void Docks::showTitles(bool shows) {
    for (QDockWidget* dock : std::as_const(m_docks)) {
        const QWidget* old = dock->titleBarWidget();
        dock->setTitleBarWidget(shows ? nullptr : new QWidget);
        delete old;
    }
}

void Docks::remember() const {
    if (!m_isPlaced)
        return;
    preferences().setValue("docks/state", m_window.saveState());
    preferences().setValue("docks/tab", m_tabs->currentIndex());
}

void Docks::raise(QWidget* panel) {
    if (m_tabs->indexOf(panel) >= 0)
        m_tabs->setCurrentWidget(panel);
    for (QDockWidget* dock : std::as_const(m_docks)) {
        if (dock->isAncestorOf(panel)) {
            dock->show();
            dock->raise();
        }
    }
}

void Docks::focusNext(int direction) {
    QWidgetList areas = {m_window.menuWidget(), m_window.centralWidget()};
    for (QDockWidget* dock : std::as_const(m_docks))
        if (dock->isVisible())
            areas << dock->widget();
    const auto holdsFocus = [](const QWidget* area) {
        return area->hasFocus() || area->isAncestorOf(QApplication::focusWidget());
    };
    const auto current = std::ranges::find_if(areas, holdsFocus) - areas.begin();
    areas[(current + direction + areas.size()) % areas.size()]->setFocus(Qt::TabFocusReason);
}

QList<QAction*> Docks::actions() {
    auto* details = new QMenu(tr("Show"), &m_window);
    for (int index = 0; index < m_tabs->count(); ++index)
        details->addAction(m_tabs->widget(index)->windowTitle(),
                           QKeyCombination(Qt::CTRL, Qt::Key(Qt::Key_1 + index)), this, [this, index] {
                               raise(m_tabs->widget(index));
                               m_tabs->widget(index)->setFocus();
                           });

    auto* panels = new QMenu(tr("Panels"), &m_window);
    for (const QDockWidget* dock : std::as_const(m_docks))
        panels->addAction(dock->toggleViewAction());
    panels->addActions(
        {separator(this), makeAction(this, tr("Go to the next"), Qt::Key_F6, [this] { focusNext(1); }),
         makeAction(this, tr("Go to the previous"), Qt::SHIFT | Qt::Key_F6, [this] { focusNext(-1); }),
         separator(this),
         makeSwitch(this, tr("Title bars, to drag them by"), preferences().value("docks/titles").toBool(),
                    [this](bool shows) {
                        preferences().setValue("docks/titles", shows);
                        showTitles(shows);
                    }),
         makeAction(this, tr("Reset the layout"), {}, [this] { arrange(); })});
    return {details->menuAction(), panels->menuAction()};
}

} // namespace seamline
