#include "ui/document/ModelWatcher.h"

#include "core/plan/TraceOptions.h"

#include <algorithm>
#include <utility>

namespace seamline {

ModelWatcher::ModelWatcher(std::string reference)
    : m_reference(std::move(reference)), m_known(stamps()), m_lastSeen(m_known) {
    connect(&m_timer, &QTimer::timeout, this, &ModelWatcher::poll);
    if (!m_known.empty())
        m_timer.start(500);
}

std::vector<FileStamp> ModelWatcher::stamps() const {
    std::vector<FileStamp> result;
    for (const Path& file : filesOfModel(m_reference))
        if (std::error_code ignored; std::filesystem::is_regular_file(file, ignored))
            result.push_back(FileStamp::of(file));
    return result;
}

bool ModelWatcher::hadChangedSince(std::chrono::system_clock::time_point time) const {
    return std::ranges::any_of(m_known, [&](const FileStamp& stamp) {
        const std::chrono::nanoseconds modified(stamp.modifiedNanoseconds);
        // A file from the future would be read again for ever.
        return modified > time.time_since_epoch() &&
               modified < std::chrono::system_clock::now().time_since_epoch();
    });
}

void ModelWatcher::poll() {
    const std::vector<FileStamp> now = stamps();
    if (std::exchange(m_lastSeen, now) == now && !now.empty() && std::exchange(m_known, now) != now)
        emit changed();
}

} // namespace seamline
