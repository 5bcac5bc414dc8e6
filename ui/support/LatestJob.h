#pragma once

#include <QDebug>
#include <QObject>
#include <QtConcurrentRun>

#include <functional>

namespace seamline {

/// Runs work off the GUI thread, and delivers only the result of the newest request. Nothing is delivered
/// once this is destroyed, so the work must own what it reads.
class LatestJob : public QObject {
public:
    template <typename Work, typename Done>
    void start(
        Work work, Done done,
        std::function<void(const QString&)> failed = [](const QString& message) { qWarning() << message; }) {
        using Result = std::invoke_result_t<Work>;
        using Outcome = std::variant<Result, QString>;
        QtConcurrent::run([work = std::move(work)]() -> Outcome {
            try {
                return work();
            } catch (const std::exception& error) {
                return QString::fromUtf8(error.what());
            }
        })
            .then(this, [this, request = ++m_newest, done = std::move(done),
                         failed = std::move(failed)](const Outcome& outcome) {
                if (request != m_newest)
                    return;
                if (const auto* result = std::get_if<Result>(&outcome))
                    done(*result);
                else
                    failed(std::get<QString>(outcome));
            });
    }

    void cancel() { ++m_newest; }

private:
    int m_newest = 0;
};

} // namespace seamline
