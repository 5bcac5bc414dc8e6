#include "core/runtime/Pipeline.h"

#include "core/runtime/DeviceRunner.h"
#include "core/runtime/Weights.h"

#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>

#include <algorithm>

namespace seamline {

double StepResult::idleFraction() const {
    double busy = 0;
    for (const std::vector<Span>& device : spans)
        for (const Span& span : device)
            busy += span.endSeconds - span.beginSeconds;
    return std::max(0.0, 1 - busy / (seconds * count(spans)));
}

Pipeline::Pipeline(const Evaluation& evaluation, const Kernels& kernels, const Machine& machine,
                   Purpose purpose, Board& board, Crew::Alarm onFailure)
    : m_evaluation(evaluation), m_crew(count(evaluation.plan.devices), std::move(onFailure)) {
    const DeviceRunner::Setting setting{evaluation,  kernels,
                                        m_mailboxes, m_crew.failed(),
                                        purpose,     count(evaluation.plan.devices) <= machine.cores};
    for (const DeviceChoice& choice : evaluation.plan.devices) {
        const int index = count(m_runners);
        MemoryAccount& account =
            MemoryAccount::open(fmt::format("device {} ({})", index, choice.name), choice.memoryBytes);
        m_runners.push_back(
            std::make_unique<DeviceRunner>(index, makeDevice(choice, account), setting, board.of(index)));
        m_mailboxes.push_back(&m_runners.back()->mailbox());
    }
    // Each thread reads this setting when it first uses LibTorch. A reference keeps that of its run, since
    // the number of threads changes the order of sums.
    if (purpose == Purpose::Run)
        at::set_num_threads(machine.threadsPerWorker(cpuWorkers(evaluation.plan.devices)));
    m_crew.run([](int) {
        at::init_num_threads();
        keepBackwardOnThisThread();
    });
}

Pipeline::~Pipeline() = default;

void Pipeline::onEachDevice(const std::function<void(DeviceRunner&)>& job) {
    m_crew.run([&](int index) { m_runners[index]->device().use([&] { job(*m_runners[index]); }); });
}

void Pipeline::loadWeights(const Model& model, uint64_t seed) {
    onEachDevice([&](DeviceRunner& runner) {
        WeightReader reader(model, seed);
        runner.load([&](ValueId id) {
            const Value& stored = model.graph->values[id];
            const Value& used = m_evaluation.graph().values[id];
            if (!stored.payload || stored.type.dtype == used.type.dtype)
                return reader.read(used, runner.device().location());
            at::Tensor exact;
            outsideAccounts([&] { exact = reader.read(stored, c10::kCPU); });
            return exact;
        });
    });
}

void Pipeline::copyWeights(const Tensors& state) {
    onEachDevice([&](DeviceRunner& runner) {
        runner.load([&](ValueId value) { return compactCopy(state[value], runner.device().location()); });
    });
}

std::vector<std::string> Pipeline::startReplaying() {
    std::vector<std::string> refusals;
    for (size_t index = 0; index < m_runners.size(); ++index)
        if (const std::string obstacle = m_runners[index]->startReplaying(); !obstacle.empty())
            refusals.push_back(
                fmt::format("Device {} runs without CUDA graphs, because {}.", index, obstacle));
    return refusals;
}

StepResult Pipeline::step(const Batch& batch, Probes* probes) {
    StepResult result{std::chrono::steady_clock::now()};
    onEachDevice([&](DeviceRunner& runner) { runner.step(batch, probes); });
    result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - result.start).count();
    for (const auto& runner : m_runners)
        runner->report(result);
    result.loss *= batch.lossWeight;
    result.hasOverflowed = m_evaluation.plan.scalesLoss() && !std::isfinite(result.gradientNorm.value_or(0));
    return result;
}

std::vector<const DeviceRunner*> Pipeline::holdersOf(ValueId value) const {
    std::vector<const DeviceRunner*> holders;
    for (const auto& runner : m_runners)
        if (runner->state(value).defined())
            holders.push_back(runner.get());
    return holders;
}

Tensors Pipeline::copiesOf(ValueId value) const {
    Tensors copies;
    for (const DeviceRunner* holder : holdersOf(value))
        copies.push_back(holder->state(value));
    return copies;
}

Tensors Pipeline::gradientsOf(ValueId value) const {
    Tensors gradients;
    for (const DeviceRunner* holder : holdersOf(value))
        gradients.push_back(holder->updater().gradientOf(value));
    return gradients;
}

at::Tensor Pipeline::weightOf(ValueId value) const {
    const DeviceRunner& holder = *holdersOf(value).front();
    return m_evaluation.graph().values[value].isTrainable ? holder.updater().weightOf(value)
                                                          : holder.state(value);
}

Tensors Pipeline::outputs() const {
    std::vector<Tensors> parts; // By output.
    for (const auto& [microbatch, outputs] :
         m_runners[m_evaluation.program.stages.back().device]->outputs()) {
        parts.resize(outputs.size());
        for (size_t index = 0; index < outputs.size(); ++index)
            parts[index].push_back(outputs[index].dim() == 0 ? outputs[index].unsqueeze(0) : outputs[index]);
    }
    Tensors joined;
    for (const Tensors& output : parts)
        joined.push_back(at::cat(output));
    return joined;
}

std::vector<int64_t> Pipeline::peakBytes() const {
    std::vector<int64_t> peaks;
    peaks.reserve(m_runners.size());
    for (const auto& runner : m_runners)
        peaks.push_back(runner->device().account().peakBytes());
    return peaks;
}

} // namespace seamline
