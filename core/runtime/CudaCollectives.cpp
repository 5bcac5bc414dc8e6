#include "core/runtime/Collectives.h"

#ifdef SEAMLINE_NCCL

#include "core/base/Arithmetic.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

namespace seamline {
namespace {

void check(ncclResult_t result) {
    if (result != ncclSuccess)
        throw failure("NCCL: {}", ncclGetErrorString(result));
}

ncclDataType_t typeOf(const at::Tensor& tensor) {
    switch (tensor.scalar_type()) {
    case at::kFloat:
        return ncclFloat32;
    case at::kDouble:
        return ncclFloat64;
    case at::kHalf:
        return ncclFloat16;
    case at::kBFloat16:
        return ncclBfloat16;
    default:
        throw failure("NCCL cannot add up tensors of {}.", c10::toString(tensor.scalar_type()));
    }
}

/// NCCL takes contiguous memory, so other tensors go through a copy.
class NcclCollectives : public Collectives {
public:
    NcclCollectives(int rank, int size, ncclComm_t communicator)
        : Collectives(rank, size), m_communicator(communicator) {}
    ~NcclCollectives() override { ncclCommAbort(m_communicator); }

    void reduceScatter(const Tensors& parts, const at::Tensor& target, bool adds) override {
        const at::NoGradGuard noGrad;
        const Tensors sources = contiguous(parts);
        const at::Tensor sum = adds ? at::empty(target.sizes(), target.options()) : roomFor(target);
        together([&] {
            for (int root = 0; root < size(); ++root)
                check(ncclReduce(sources[root].const_data_ptr(), sum.data_ptr(), sources[root].numel(),
                                 typeOf(sum), ncclSum, root, m_communicator, stream()));
        });
        if (adds)
            target.add_(sum);
        else
            settle({target}, {sum});
    }

    void allGather(const at::Tensor& source, const Tensors& targets) override {
        const at::NoGradGuard noGrad;
        const at::Tensor own = source.contiguous();
        const Tensors rooms = roomsFor(targets);
        together([&] {
            for (int root = 0; root < size(); ++root)
                check(ncclBroadcast(own.const_data_ptr(), rooms[root].data_ptr(), rooms[root].nbytes(),
                                    ncclUint8, root, m_communicator, stream()));
        });
        settle(targets, rooms);
    }

    void allToAll(const Tensors& sources, const Tensors& targets) override {
        const at::NoGradGuard noGrad;
        const Tensors sent = contiguous(sources);
        const Tensors rooms = roomsFor(targets);
        together([&] {
            for (int index = 0; index < count(sent); ++index) {
                const int peer = index / (count(sent) / size());
                check(ncclSend(sent[index].const_data_ptr(), sent[index].nbytes(), ncclUint8, peer,
                               m_communicator, stream()));
                check(ncclRecv(rooms[index].data_ptr(), rooms[index].nbytes(), ncclUint8, peer,
                               m_communicator, stream()));
            }
        });
        settle(targets, rooms);
    }

    void allReduce(const at::Tensor& tensor) override {
        check(ncclAllReduce(tensor.const_data_ptr(), tensor.data_ptr(), tensor.numel(), typeOf(tensor),
                            ncclSum, m_communicator, stream()));
    }

private:
    static cudaStream_t stream() { return c10::cuda::getCurrentCUDAStream().stream(); }

    static void together(const std::function<void()>& calls) {
        check(ncclGroupStart());
        calls();
        check(ncclGroupEnd());
    }

    static Tensors contiguous(Tensors tensors) {
        for (at::Tensor& tensor : tensors)
            tensor = tensor.contiguous();
        return tensors;
    }

    static at::Tensor roomFor(const at::Tensor& target) {
        return target.is_contiguous() ? target : at::empty(target.sizes(), target.options());
    }

    static Tensors roomsFor(Tensors targets) {
        std::ranges::transform(targets, targets.begin(), roomFor);
        return targets;
    }

    static void settle(const Tensors& targets, const Tensors& rooms) {
        for (size_t index = 0; index < targets.size(); ++index)
            if (!rooms[index].is_same(targets[index]))
                targets[index].copy_(rooms[index]);
    }

    ncclComm_t m_communicator;
};

} // namespace

std::vector<std::unique_ptr<Collectives>> connectWithNccl(const std::vector<int>& gpus) {
    std::vector<ncclComm_t> communicators(gpus.size());
    check(ncclCommInitAll(communicators.data(), count(gpus), gpus.data()));
    std::vector<std::unique_ptr<Collectives>> ends;
    ends.reserve(gpus.size());
    for (ncclComm_t communicator : communicators)
        ends.push_back(std::make_unique<NcclCollectives>(count(ends), count(gpus), communicator));
    return ends;
}

} // namespace seamline

#endif
