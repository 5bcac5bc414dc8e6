#include "core/remote/Worker.h"

#include "core/base/Arithmetic.h"
#include "core/base/Text.h"
#include "core/device/UserFiles.h"
#include "core/plan/PeftFolder.h"
#include "core/plan/PlanFile.h"
#include "core/plan/Runtimes.h"
#include "core/remote/WorkerProcess.h"

#include <algorithm>

namespace seamline {
namespace {

bool hasNvidiaDriver() {
    // The second is how WSL passes a GPU through.
    return std::filesystem::exists("/dev/nvidiactl") || std::filesystem::exists("/dev/dxg");
}

Path workerProgram() {
    const Path cuda = executableFolder() / "seamline-worker-cuda";
    return hasNvidiaDriver() && std::filesystem::exists(cuda) ? cuda : executableFolder() / "seamline-worker";
}

template <typename Result>
Result ask(const std::string& command, const std::string& request, const RunObserver& observer,
           const std::stop_token& stop, const Board* board = nullptr) {
    WorkerProcess worker("worker", {workerProgram(), command}, board);
    worker.send(request);
    while (true) {
        WorkerEvent event = decodeEvent(worker.readLine(stop));
        if (auto* result = std::get_if<Result>(&event))
            return std::move(*result);
        if (const auto* failed = std::get_if<Failure>(&event))
            failed->raise();
        if (const auto* progress = std::get_if<Progress>(&event))
            observer.progress(*progress);
        else if (const auto* notice = std::get_if<Notice>(&event))
            observer.notice(*notice);
    }
}

/// A local device has no other host or link than it has, and only a capacity that the user set carries over.
void moveTo(DeviceChoice& device, DeviceChoice local) {
    local.memoryBytes = device.memoryBytes;
    device = std::move(local);
}

} // namespace

Machine detectMachine() {
    Machine machine = withUserDevices(Machine::host());
    if (!hasNvidiaDriver())
        return machine;
    try {
        WorkerFacts facts = ask<WorkerFacts>("facts", {}, {}, {});
        machine.gpus = std::move(facts.gpus);
        machine.libTorch = std::move(facts.libTorch);
    } catch (const Error& error) {
        // Planning needs no worker, so a broken one must not stop it.
        fmt::print(stderr, "seamline: looking for GPUs failed: {}\n", error.what());
    }
    return machine;
}

Plan rehearsal(Plan plan, const Machine& machine) {
    plan = onTracedKernels(std::move(plan));
    if (std::ranges::all_of(plan.devices, [&](const DeviceChoice& device) { return device.isOn(machine); }))
        return plan;
    const DeviceChoices local = localDevices(machine, count(plan.devices));
    for (size_t i = 0; i < local.size(); ++i)
        moveTo(plan.devices[i], local[i]);
    return plan;
}

Plan onOwnHardware(Plan plan, const Machine& machine) {
    plan = onTracedKernels(std::move(plan));
    const DeviceChoices gpus = localDevices(machine, count(machine.gpus));
    size_t turn = 0;
    for (DeviceChoice& device : plan.devices) {
        if (device.isOn(machine))
            continue;
        const GpuModel* model =
            device.definition ? &*device.definition : machine.catalogue.findGpu(device.name);
        DeviceChoices alike;
        for (size_t index = 0; index < gpus.size(); ++index)
            if (const LocalGpu& gpu = machine.gpus[index];
                device.product == gpu.productName ||
                (model && model->describes(gpu.productName, gpu.totalBytes)))
                alike.push_back(gpus[index]);
        if (alike.empty())
            throw badInput("this machine has no {} to measure. Run `seamline measure PLAN -o FILE` on one "
                           "that has and bring the file here, or choose devices of this machine.",
                           device.name);
        moveTo(device, alike[turn++ % alike.size()]);
    }
    return plan;
}

Plan onLocalDevices(Plan plan, std::string_view text, const Machine& machine) {
    plan = onTracedKernels(std::move(plan));
    const DeviceChoices devices = parseDevices(text, machine);
    for (const DeviceChoice& device : devices)
        if (!device.isOn(machine))
            throw badInput("'{}' is not a device of this machine. Use cpu or cuda:N.", device.name);
    if (devices.size() > plan.devices.size())
        throw badInput("names {}, and the plan has {}.", counted(count(devices), "device"),
                       plan.devices.size());
    for (size_t i = 0; i < plan.devices.size(); ++i)
        moveTo(plan.devices[i], devices[i % devices.size()]);
    return plan;
}

namespace {

void requireAdaptersFolder(const RunRequest& request) {
    const std::optional<Lora>& lora = request.plan.tuning.lora;
    if (!lora)
        throw badInput("only a plan with LoRA has adapters to save. Make one with --lora.");
    const Path folder = resolvedPath(Path(request.adaptersFolder) / peftWeightsFile).parent_path();
    std::error_code ignored;
    if (folder == lora->start)
        throw badInput("{}: holds the adapters that the plan starts from. Choose another folder.",
                       request.adaptersFolder);
    if (std::filesystem::exists(folder, ignored) && !std::filesystem::is_directory(folder, ignored))
        throw badInput("{}: is a file, and adapters take a folder.", request.adaptersFolder);
    if (std::filesystem::exists(folder / "config.json", ignored))
        throw badInput("{}: holds a model, which would then load with the adapters. Choose another folder.",
                       request.adaptersFolder);
    requireWritablePath(std::filesystem::exists(folder, ignored) ? folder / peftWeightsFile : folder);
}

} // namespace

void requireSafeOutputs(const RunRequest& request, std::vector<Path> precious) {
    if (!request.outputsFile.empty() && !request.plan.isInference)
        throw badInput("only a plan for inference has outputs to save. Make one with --inference.");
    if (!request.gradientsFile.empty() && request.plan.isInference)
        throw badInput("a plan for inference has no gradients to save.");
    requireRunnable(request.plan, "a run");
    if (!request.adaptersFolder.empty())
        requireAdaptersFolder(request);
    precious.emplace_back(request.inputsFile);
    std::ranges::copy(filesBehind(request.plan), std::back_inserter(precious));
    for (const std::string& output :
         {request.gradientsFile, request.weightsFile, request.outputsFile, request.traceFile}) {
        if (output.empty())
            continue;
        requireWritablePath(output);
        for (const Path& other : precious)
            if (!other.empty() && resolvedPath(other) == resolvedPath(output))
                throw badInput(
                    "{}: the run already uses this file, and would overwrite it. Choose another name.",
                    output);
        precious.emplace_back(output);
    }
}

void recordInWorker(const RecordRequest& request, const std::stop_token& stop) {
    ask<Progress>("record", encode(request), {}, stop);
}

Measurement runInWorker(const RunRequest& request, const Board& board, const RunObserver& observer,
                        const std::stop_token& stop) {
    return ask<Measurement>("run", encode(request), observer, stop, &board);
}

MeasureOutcome measureInWorker(const MeasureRequest& request, const RunObserver& observer,
                               const std::stop_token& stop) {
    requireRunnable(request.plan, "a measurement");
    return ask<MeasureOutcome>("measure", encode(request), observer, stop);
}

} // namespace seamline
