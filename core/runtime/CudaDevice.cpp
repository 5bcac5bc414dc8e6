#include "core/runtime/Device.h"

#include <ATen/Context.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <nvtx3/nvToolsExt.h>

#include <array>
#include <map>
#include <mutex>

namespace seamline {
namespace {

/// Devices that share a GPU have a stream each, and the caching allocator reports the stream of every block.
class StreamAccounts {
public:
    static StreamAccounts& instance() {
        static auto* const accounts = new StreamAccounts;
        return *accounts;
    }

    void assign(cudaStream_t stream, MemoryAccount& account) {
        const std::scoped_lock lock(m_mutex);
        if (!m_accounts.emplace(stream, &account).second)
            throw badInput(
                "too many devices share one GPU: LibTorch has no stream left for them. Use fewer stages.");
    }

    void release(cudaStream_t stream) {
        const std::scoped_lock lock(m_mutex);
        m_accounts.erase(stream);
    }

private:
    StreamAccounts() {
        c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker([this](const auto& entry) {
            using Entry = std::remove_cvref_t<decltype(entry)>;
            if (entry.action_ != Entry::ALLOC && entry.action_ != Entry::FREE_REQUESTED)
                return;
            const int64_t bytes = allocatedBytes(static_cast<int64_t>(entry.size_), DeviceKind::Cuda);
            const std::scoped_lock lock(m_mutex);
            if (const auto found = m_accounts.find(entry.stream_); found != m_accounts.end())
                found->second->charge(entry.action_ == Entry::ALLOC ? bytes : -bytes);
        });
    }

    std::mutex m_mutex;
    std::map<const void*, MemoryAccount*> m_accounts;
};

cudaEvent_t eventOf(const Instant& instant) {
    return static_cast<cudaEvent_t>(instant.event.get());
}

Instant endOf(const c10::cuda::CUDAStream& stream) {
    cudaEvent_t event = nullptr;
    C10_CUDA_CHECK(cudaEventCreate(&event));
    Instant instant{std::chrono::steady_clock::now(), std::shared_ptr<CUevent_st>(event, cudaEventDestroy)};
    C10_CUDA_CHECK(cudaEventRecord(event, stream.stream()));
    return instant;
}

void holdBack(const c10::cuda::CUDAStream& stream, const Instant& until) {
    if (until.event)
        C10_CUDA_CHECK(cudaStreamWaitEvent(stream.stream(), eventOf(until)));
}

/// For a GPU's default generator, which random kernels read as they are queued and recordings take over.
std::mutex generatorMutex;

class CudaDevice : public Device {
public:
    // Copies have priority, since another device may be waiting. Their streams then also come from a pool of
    // their own.
    CudaDevice(c10::DeviceIndex index, MemoryAccount& account)
        : Device({c10::kCUDA, index}, account), m_stream(c10::cuda::getStreamFromPool(false, index)),
          m_lanes{c10::cuda::getStreamFromPool(true, index), c10::cuda::getStreamFromPool(true, index)} {
        StreamAccounts::instance().assign(m_stream.stream(), account);
    }
    ~CudaDevice() override { StreamAccounts::instance().release(m_stream.stream()); }

    void use(const std::function<void()>& work) override {
        const c10::cuda::CUDAStreamGuard guard(m_stream);
        std::call_once(m_workspaces, [this] { takeWorkspaces(); });
        work();
        m_stream.synchronize();
    }

    // The fused kernels take no generator of ours.
    void withSeed(uint64_t seed, const std::function<void()>& work) override {
        const std::scoped_lock lock(generatorMutex);
        at::Generator generator = at::globalContext().defaultGenerator(location());
        generator.set_current_seed(seed);
        work();
    }

    Instant now() override { return endOf(m_stream); }
    void waitFor(const Instant& instant) override { holdBack(m_stream, instant); }

    double secondsBetween(const Instant& earlier, const Instant& later) override {
        const c10::cuda::CUDAGuard guard(location());
        C10_CUDA_CHECK(cudaEventSynchronize(eventOf(later)));
        float milliseconds = 0;
        C10_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, eventOf(earlier), eventOf(later)));
        return milliseconds / 1e3;
    }

    Instant copyAside(Lane lane, const Tensors& targets, const Tensors& sources,
                      const Instant& ready) override {
        const c10::cuda::CUDAStream& stream = m_lanes.at(static_cast<size_t>(lane));
        holdBack(stream, now());
        holdBack(stream, ready);
        const c10::cuda::CUDAStreamGuard guard(stream);
        for (size_t i = 0; i < sources.size(); ++i) {
            // A CPU worker cannot wait for an event, and its memory is not pinned.
            targets[i].copy_(sources[i], /*non_blocking=*/lane == Lane::Host || targets[i].is_cuda());
            if (sources[i].is_cuda())
                sources[i].record_stream(stream.unwrap());
        }
        return endOf(stream);
    }

    at::Tensor upload(const at::Tensor& tensor) override {
        const at::Tensor source = withoutRepeats(tensor);
        const at::Tensor pinned =
            denseIn(hostBuffer(static_cast<int64_t>(source.nbytes())), source).copy_(source);
        return expandedLike(pinned.to(location(), pinned.scalar_type(), /*non_blocking=*/true), tensor);
    }

    at::Tensor hostBuffer(int64_t bytes) override {
        return at::empty({bytes}, at::TensorOptions(at::kByte).pinned_memory(true));
    }

    void pushLabel(const std::string& text) override { nvtxRangePushA(text.c_str()); }
    void popLabel() override { nvtxRangePop(); }

    std::function<void()> record(const std::function<void()>& work) override {
        const std::scoped_lock lock(generatorMutex);
        const auto graph = std::make_shared<at::cuda::CUDAGraph>();
        graph->capture_begin(m_pool, cudaStreamCaptureModeThreadLocal);
        work();
        graph->capture_end();
        return [graph] {
            const std::scoped_lock playing(generatorMutex);
            graph->replay();
        };
    }

private:
    /// cuBLAS takes these from LibTorch's allocator when a thread first multiplies on a stream. They are no
    /// tensors, and belong to the reserve.
    void takeWorkspaces() const {
        {
            const at::Tensor matrix = at::zeros({64, 64}, at::TensorOptions(location()));
            at::addmm(matrix[0], matrix.mm(matrix), matrix);
        }
        account().charge(-account().liveBytes());
        account().restartPeak();
    }

    std::once_flag m_workspaces;
    c10::cuda::CUDAStream m_stream;
    std::array<c10::cuda::CUDAStream, 2> m_lanes;
    at::cuda::MempoolId_t m_pool = at::cuda::graph_pool_handle();
};

} // namespace

std::unique_ptr<Device> makeCudaDevice(int index, MemoryAccount& account) {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    // TF32 would make float32 convolutions disagree with the reference in the third digit.
    at::globalContext().setAllowTF32CuDNN(false);
    return std::make_unique<CudaDevice>(static_cast<c10::DeviceIndex>(index), account);
}

std::vector<LocalGpu> findGpus() {
    int gpuCount = 0;
    if (cudaGetDeviceCount(&gpuCount) != cudaSuccess)
        return {};
    std::vector<LocalGpu> gpus;
    for (int index = 0; index < gpuCount; ++index) {
        cudaDeviceProp properties{};
        C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
        size_t freeBytes = 0;
        size_t totalBytes = 0;
        // A GPU too full to take a context has nothing free.
        if (cudaSetDevice(index) != cudaSuccess || cudaMemGetInfo(&freeBytes, &totalBytes) != cudaSuccess)
            (void)cudaGetLastError();
        gpus.push_back({properties.name, static_cast<int64_t>(properties.totalGlobalMem),
                        static_cast<int64_t>(freeBytes)});
    }
    return gpus;
}

} // namespace seamline
