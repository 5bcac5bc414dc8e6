#include "core/runtime/Collectives.h"

#include "core/base/Arithmetic.h"

#include <ATen/core/grad_mode.h>

#include <condition_variable>
#include <mutex>
#include <set>

namespace seamline {
namespace {

/// Where the threads of a group show each other their tensors.
class Meeting {
public:
    struct Seat {
        Tensors offered;
        Instant ready;
        Instant done;
    };

    Meeting(int size, std::stop_token stop) : seats(size), m_stop(std::move(stop)) {}

    void waitForAll() {
        std::unique_lock lock(m_mutex);
        const int64_t round = m_arrivals++ / count(seats);
        if (m_arrivals % count(seats) == 0)
            m_changed.notify_all();
        if (!m_changed.wait(lock, m_stop, [&] { return m_arrivals / count(seats) > round; }))
            throw Error(Error::Kind::Cancelled, "another rank failed.");
    }

    std::vector<Seat> seats;

private:
    std::stop_token m_stop;
    std::mutex m_mutex;
    std::condition_variable_any m_changed;
    int64_t m_arrivals = 0;
};

/// Each rank reads the others' memory and writes only its own, so nothing needs a buffer.
class CopyingCollectives : public Collectives {
public:
    CopyingCollectives(int rank, Device& device, std::shared_ptr<Meeting> meeting)
        : Collectives(rank, count(meeting->seats)), m_device(device), m_meeting(std::move(meeting)) {}

    void reduceScatter(const Tensors& parts, const at::Tensor& target, bool adds) override {
        meet(parts, [&] {
            if (adds)
                target.add_(parts[rank()]);
            else
                copy(target, parts[rank()]);
            for (int other = 0; other < size(); ++other)
                if (other != rank())
                    target.add_(offeredBy(other)[rank()].to(target.device()));
        });
    }

    void allGather(const at::Tensor& source, const Tensors& targets) override {
        meet({source}, [&] {
            for (int other = 0; other < size(); ++other)
                copy(targets[other], offeredBy(other).front());
        });
    }

    void allToAll(const Tensors& sources, const Tensors& targets) override {
        const int each = count(sources) / size();
        meet(sources, [&] {
            for (int index = 0; index < count(targets); ++index)
                copy(targets[index], offeredBy(index / each)[rank() * each + index % each]);
        });
    }

private:
    static void copy(const at::Tensor& target, const at::Tensor& source) {
        if (target.const_data_ptr() != source.const_data_ptr())
            target.copy_(source, /*non_blocking=*/true);
    }

    const Tensors& offeredBy(int other) const { return m_meeting->seats[other].offered; }

    void meet(const Tensors& offered, const std::function<void()>& work) {
        const at::NoGradGuard noGrad;
        Meeting::Seat& own = m_meeting->seats[rank()];
        own.offered = offered;
        own.ready = m_device.now();
        m_meeting->waitForAll();
        for (const Meeting::Seat& seat : m_meeting->seats)
            m_device.waitFor(seat.ready);
        work();
        own.done = m_device.now();
        m_meeting->waitForAll();
        for (const Meeting::Seat& seat : m_meeting->seats)
            m_device.waitFor(seat.done);
        own.offered.clear();
    }

    Device& m_device;
    std::shared_ptr<Meeting> m_meeting;
};

} // namespace

Tensors Collectives::piecesOf(const at::Tensor& tensor) const {
    const at::Tensor flat = tensor.detach().as_strided({tensor.numel()}, {1});
    const int64_t length = Share::ofRank(0, m_size).of(flat.numel());
    Tensors pieces;
    for (int other = 0; other < m_size; ++other)
        pieces.push_back(flat.slice(0, other * length, (other + 1) * length));
    return pieces;
}

void Collectives::allReduce(const at::Tensor& tensor) {
    const Tensors pieces = piecesOf(tensor);
    reduceScatter(pieces, pieces[m_rank], false);
    allGather(pieces[m_rank], pieces);
}

std::vector<std::unique_ptr<Collectives>> connect(const std::vector<Device*>& devices,
                                                  const std::stop_token& stop) {
#ifdef SEAMLINE_NCCL
    std::vector<int> gpus;
    for (const Device* device : devices)
        if (device->location().is_cuda())
            gpus.push_back(device->location().index());
    if (devices.size() > 1 && std::set(gpus.begin(), gpus.end()).size() == devices.size())
        return connectWithNccl(gpus);
#endif
    const auto meeting = std::make_shared<Meeting>(count(devices), stop);
    std::vector<std::unique_ptr<Collectives>> ends;
    ends.reserve(devices.size());
    for (Device* device : devices)
        ends.push_back(std::make_unique<CopyingCollectives>(count(ends), *device, meeting));
    return ends;
}

} // namespace seamline
