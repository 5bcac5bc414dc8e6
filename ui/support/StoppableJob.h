#pragma once

#include <QObject>

#include <functional>
#include <thread>
#include <utility>

namespace seamline {

/// Runs one piece of work at a time off the GUI thread. A new one stops the last, and nothing that stopped
/// work has posted arrives.
class StoppableJob : public QObject {
public:
    /// Has a function called on the GUI thread.
    using Post = std::function<void(std::function<void()>)>;

    /// `work` must own what it reads, and throw nothing.
    void start(std::function<void(const std::stop_token&, const Post&)> work) {
        stop();
        m_thread = std::jthread([this, work = std::move(work), number = m_newest,
                                 previous = std::move(m_thread)](const std::stop_token& token) mutable {
            // The GUI thread must not wait for the last work to notice that it was stopped.
            previous = {};
            work(token, [this, number](std::function<void()> deliver) {
                QMetaObject::invokeMethod(
                    this,
                    [this, number, deliver = std::move(deliver)] {
                        if (number == m_newest)
                            deliver();
                    },
                    Qt::QueuedConnection);
            });
        });
    }

    void stop() {
        ++m_newest;
        m_thread.request_stop();
    }

private:
    int m_newest = 0;
    std::jthread m_thread;
};

} // namespace seamline
