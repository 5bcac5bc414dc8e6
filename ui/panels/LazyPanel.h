#pragma once

#include <QFrame>

#include <utility>

namespace seamline {

/// A panel that is filled only while it can be seen.
class LazyPanel : public QFrame {
public:
    LazyPanel() { setProperty("role", "panel"); }

protected:
    virtual void refresh() = 0;

    /// Refreshes now, or when the panel is next shown.
    void invalidate() {
        m_isStale = !isVisible();
        if (!m_isStale)
            refresh();
    }

    void showEvent(QShowEvent* /*event*/) override {
        if (std::exchange(m_isStale, false))
            refresh();
    }

private:
    bool m_isStale = true;
};

} // namespace seamline
