#pragma once

#include <QAction>

#include <functional>

namespace seamline {

inline QAction* makeAction(QObject* owner, const QString& text, const QKeySequence& key,
                           const std::function<void()>& act) {
    auto* action = new QAction(text, owner);
    action->setShortcut(key);
    QObject::connect(action, &QAction::triggered, owner, act);
    return action;
}

inline QAction* makeSwitch(QObject* owner, const QString& text, bool isOn,
                           const std::function<void(bool)>& act) {
    auto* action = new QAction(text, owner);
    action->setCheckable(true);
    action->setChecked(isOn);
    QObject::connect(action, &QAction::triggered, owner, act);
    return action;
}

inline QAction* separator(QObject* owner) {
    auto* action = new QAction(owner);
    action->setSeparator(true);
    return action;
}

} // namespace seamline
