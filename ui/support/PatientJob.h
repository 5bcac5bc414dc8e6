#pragma once

#include <QObject>
#include <QThreadPool>

#include <chrono>
#include <functional>
#include <future>
#include <utility>

namespace seamline {

/// Runs work off the GUI thread, and waits a moment for it. Quick work thus takes effect before start()
/// returns, and slow work holds nothing up.
class PatientJob : public QObject {
public:
    /// Must own what it reads, and throw nothing. It returns what to do with the result on the GUI thread.
    using Work = std::function<std::function<void()>()>;

    PatientJob() {
        // Estimates keep caches in their thread.
        m_pool.setExpiryTimeout(-1);
        m_pool.setMaxThreadCount(4);
    }

    /// Abandons any work before it.
    void start(Work work, std::chrono::milliseconds patience) {
        const auto promise = std::make_shared<std::promise<std::function<void()>>>();
        m_result = promise->get_future();
        m_pool.start([this, promise, work = std::move(work), number = ++m_newest] {
            promise->set_value(work());
            QMetaObject::invokeMethod(
                this,
                [this, number] {
                    if (number == m_newest)
                        finish();
                },
                Qt::QueuedConnection);
        });
        if (m_result.wait_for(patience) == std::future_status::ready)
            finish();
    }

    bool isRunning() const { return m_result.valid(); }
    /// Waits for the work, if there is any, and acts on its result.
    void finish() {
        if (isRunning())
            std::exchange(m_result, {}).get()();
    }
    void abandon() { m_result = {}; }

private:
    int m_newest = 0;
    std::future<std::function<void()>> m_result;
    QThreadPool m_pool;
};

} // namespace seamline
