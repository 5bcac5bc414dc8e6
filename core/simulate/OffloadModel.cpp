#include "core/simulate/OffloadModel.h"

#include <map>
#include <set>

namespace seamline {

double OffloadModel::copy(int64_t bytes) {
    if (bytes == 0)
        return 0;
    if (m_costs.kind() == DeviceKind::Cpu)
        return (m_time += m_costs.hostCopy(bytes)).seconds;
    return m_busFreeSeconds = std::max(m_busFreeSeconds, m_time.seconds) + m_costs.hostCopy(bytes).seconds;
}

void OffloadModel::send(size_t first) {
    finishSending();
    Parcel& parcel = m_parcels.emplace_back(
        Parcel{first, {m_saved.begin() + static_cast<ptrdiff_t>(first), m_saved.end()}});
    int64_t bytes = 0;
    for (const Heap::Handle handle : std::set(parcel.handles.begin(), parcel.handles.end()))
        bytes += m_heap.bytesOf(handle);
    m_sentBytes += bytes;
    parcel.arrivalSeconds = copy(bytes);
}

void OffloadModel::finishSending() {
    if (m_away == m_parcels.size())
        return;
    const Parcel& parcel = m_parcels[m_away++];
    waitUntil(parcel.arrivalSeconds);
    m_busFreeSeconds = 0;
    for (size_t i = 0; i < parcel.handles.size(); ++i)
        m_heap.release(m_saved[parcel.first + i]);
}

void OffloadModel::prefetch() {
    if (m_away == 0)
        return;
    Parcel& parcel = m_parcels[--m_away];
    std::map<Heap::Handle, Heap::Handle> copies;
    int64_t bytes = 0;
    for (size_t i = 0; i < parcel.handles.size(); ++i) {
        const Heap::Handle original = parcel.handles[i];
        Heap::Handle& slot = m_saved[parcel.first + i];
        if (original == none || m_heap.isAlive(original)) {
            slot = m_heap.share(original);
        } else if (const auto known = copies.find(original); known != copies.end()) {
            slot = m_heap.share(known->second);
        } else {
            slot = copies[original] = m_heap.allocateLike(original);
            bytes += m_heap.bytesOf(original);
        }
    }
    parcel.arrivalSeconds = copy(bytes);
}

void OffloadModel::takeBack() {
    waitUntil(m_parcels.back().arrivalSeconds);
    m_parcels.pop_back();
    prefetch();
}

} // namespace seamline
