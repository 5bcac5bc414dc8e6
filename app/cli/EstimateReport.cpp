#include "app/cli/EstimateReport.h"

#include "core/base/Text.h"
#include "core/base/Units.h"
#include "core/rewrite/BindSizes.h"
#include "core/simulate/MemoryReport.h"

#include <nlohmann/json.hpp>

#include <ranges>
#include <set>

namespace seamline {
namespace {

constexpr int timeSlices = 200;
constexpr int tensorsListed = 12;

PeakReport peakOf(const Evaluation& evaluation, int device) {
    return explainPeak(evaluation.graph(), evaluation.program, evaluation.estimate, device);
}

Json toJson(const MemoryUse& use) {
    return {{"weight_bytes", use.weightBytes},
            {"gradient_bytes", use.gradientBytes},
            {"optimizer_bytes", use.optimizerBytes},
            {"activation_bytes", use.activationBytes}};
}

Json toJson(const Sharding& sharding) {
    return {{"tp", sharding.tensor},
            {"sp", sharding.sequence},
            {"dp", sharding.data},
            {"ep", sharding.expert},
            {"zero", sharding.zero}};
}

Json toJson(const Remedy& remedy) {
    return {{"summary", remedy.summary},
            {"flags", remedy.flags},
            {"step_seconds", remedy.stepSeconds},
            {"peak_bytes", remedy.peakBytes}};
}

Json memoryJson(const Evaluation& evaluation, int device) {
    const Graph& graph = evaluation.graph();
    const auto nodeName = [&](NodeId node) { return node == none ? Json() : Json(graph.nodes[node].name); };
    const PeakReport peak = peakOf(evaluation, device);
    Json tensors = Json::array();
    for (const LiveTensor& tensor : peak.tensors)
        tensors.push_back({{"name", tensor.name},
                           {"kind", nameOf(tensor.kind)},
                           {"type", tensor.type.empty() ? Json() : Json(tensor.type)},
                           {"node", nodeName(tensor.node)},
                           {"copies", tensor.copies},
                           {"bytes", tensor.bytes}});
    Json timeline = Json::array();
    for (const MemorySample& sample :
         memoryOverTime(graph, evaluation.program, evaluation.estimate, device, timeSlices)) {
        timeline.push_back({{"seconds", sample.seconds}, {"bytes", sample.use.total()}});
        timeline.back().update(toJson(sample.use));
    }
    return {{"peak",
             {{"seconds", peak.seconds},
              {"phase", peak.phaseName()},
              {"microbatch", peak.action.microbatch == none ? Json() : Json(peak.action.microbatch)},
              {"node", nodeName(peak.node)},
              {"tensors", tensors}}},
            {"timeline", timeline}};
}

Json stageJson(const Evaluation& evaluation, int index) {
    const Stage& stage = evaluation.program.stages[index];
    const StageProfile& profile = evaluation.estimate.stages[index];
    Json link;
    if (index + 1 < count(evaluation.program.stages)) {
        const LinkSpec spec = evaluation.linkAfter(index);
        link = {{"name", spec.name},
                {"bytes_per_second", spec.bytesPerSecond},
                {"latency_seconds", spec.latencySeconds},
                {"basis", spec.isMeasured ? "measured" : "estimated"}};
    }
    return {{"device", stage.device * evaluation.plan.sharding.width()},
            {"first", evaluation.subject->places.first(stage.nodes)},
            {"last", evaluation.subject->places.last(stage.nodes)},
            {"send_bytes", evaluation.bytesCrossing(index)},
            {"forward_seconds", profile.forward().seconds},
            {"backward_seconds", profile.backward().seconds},
            {"time_basis", profile.time().basis()},
            {"link", link}};
}

void printStages(const Evaluation& evaluation) {
    Table table({"Stage", "Device", "First", "Last", "Forward", "Backward", "Times are", "Sends", "Over"}, 4);
    const int stages = count(evaluation.program.stages);
    for (int index = 0; index < stages; ++index) {
        const NodeRange nodes = evaluation.program.stages[index].nodes;
        const StageProfile& profile = evaluation.estimate.stages[index];
        table.add({std::to_string(index), evaluation.ranksAt(evaluation.program.stages[index].device),
                   evaluation.subject->places.first(nodes), evaluation.subject->places.last(nodes),
                   formatSeconds(profile.forward().seconds), formatSeconds(profile.backward().seconds),
                   std::string(profile.time().basis()), formatBytes(evaluation.bytesCrossing(index)),
                   index + 1 < stages ? describe(evaluation.linkAfter(index)) : ""});
    }
    table.print();
}

void printDevices(const Evaluation& evaluation) {
    const Estimate& estimate = evaluation.estimate;
    Table table(
        {"Device", "Weights", "Gradients", "Optimizer", "Activations", "Peak", "Reserve", "Capacity", ""}, 1);
    for (int index = 0; index < count(estimate.devices); ++index) {
        const DeviceEstimate& device = estimate.devices[index];
        table.add({fmt::format("{} {}", evaluation.ranksAt(index), device.spec.name),
                   formatBytes(device.peak.weightBytes), formatBytes(device.peak.gradientBytes),
                   formatBytes(device.peak.optimizerBytes), formatBytes(device.peak.activationBytes),
                   formatBytes(device.peak.total()), formatBytes(device.spec.reserveBytes),
                   formatBytes(device.spec.capacityBytes),
                   device.spareBytes() >= 0 ? "fits" : formatBytes(-device.spareBytes()) + " over"});
    }
    table.print();
}

void printPeak(const Evaluation& evaluation, int device) {
    const PeakReport peak = peakOf(evaluation, device);
    fmt::print("\nDevice {} peaks {} into the step, in {}.\n", evaluation.ranksAt(device),
               formatSeconds(peak.seconds), peak.where(evaluation.graph()));
    Table table({"Kind", "Tensor", "Type", "Copies", "Bytes"}, 3);
    for (const auto& [kind, bytes] : peak.bytesByKind())
        table.add({std::string(nameOf(kind)), "(all)", "", "", formatBytes(bytes)});
    for (const LiveTensor& tensor : peak.tensors | std::views::take(tensorsListed))
        table.add({std::string(nameOf(tensor.kind)), tensor.name, tensor.type, std::to_string(tensor.copies),
                   formatBytes(tensor.bytes)});
    table.print();
}

void printAsTables(const Evaluation& evaluation, const ReportOptions& options) {
    const Estimate& estimate = evaluation.estimate;
    if (evaluation.plan.sharding != Sharding())
        fmt::print("Sharding: {}. The figures are for each rank.\n", evaluation.plan.sharding.toString());
    // What stays replicated is a notice.
    for (const RewriteNote& note : evaluation.subject->training.notes)
        if (note.kind != RewriteNote::Kind::Replicated)
            fmt::print("{}\n", note.toString());
    if (evaluation.plan.sharding != Sharding() || !evaluation.subject->training.notes.empty())
        fmt::print("\n");
    printStages(evaluation);
    fmt::print("\n");
    printDevices(evaluation);
    for (int device = 0; device < count(estimate.devices); ++device)
        if (const int64_t bytes = estimate.devices[device].hostBytes; bytes > 0)
            fmt::print("Device {} keeps up to {} in host memory.\n", evaluation.ranksAt(device),
                       formatBytes(bytes));
    for (int device = 0; options.explainsMemory && device < count(estimate.devices); ++device)
        printPeak(evaluation, device);

    fmt::print("\nEstimated: {} a step ({}, {}), {:.1f} samples/s, {:.0f} % idle. The plan {}.\n",
               formatSeconds(estimate.stepSeconds),
               evaluation.plan.isInference ? "inference" : choiceName(evaluation.plan.schedule),
               counted(evaluation.program.microbatches, "micro-batch"), evaluation.samplesPerSecond(),
               100 * estimate.idleFraction, estimate.fits() ? "fits" : "does not fit");
    fmt::print("Time comes {}, and memory from rules{}.\n", estimate.timeSource(),
               estimate.devices.front().costs->hasMeasuredScratch() ? " and measured scratch space" : "");
    if (estimate.devices.front().spec.reserveBytes > 0)
        fmt::print("The reserve is for a GPU's context and fragmentation. --reserve sets it.\n");
}

} // namespace

Json estimateJson(const Evaluation& evaluation, const ReportOptions& options, const Json& more) {
    const Estimate& estimate = evaluation.estimate;
    Json devices = Json::array();
    const Sharding& sharding = evaluation.plan.sharding;
    Json memory = Json::object();
    for (int rank = 0; rank < count(evaluation.ranks); ++rank) {
        const DeviceSpec& spec = evaluation.ranks[rank];
        const DeviceEstimate& device = evaluation.estimateOf(rank);
        Json json = {{"name", spec.name},
                     {"host", spec.host},
                     {"peak_bytes", device.peak.total()},
                     {"peak_basis", device.peakBasis()},
                     {"capacity_bytes", spec.capacityBytes},
                     {"reserve_bytes", spec.reserveBytes},
                     {"offloaded_bytes", device.hostBytes},
                     {"measured_on", spec.measured ? Json(spec.measured->identity.toString()) : Json()}};
        json.update(toJson(device.peak));
        if (options.explainsMemory && rank % sharding.width() == 0)
            memory = memoryJson(evaluation, rank / sharding.width());
        json.update(memory);
        devices.push_back(std::move(json));
    }
    Json rewrites = Json::array();
    for (const RewriteNote& note : evaluation.subject->training.notes)
        rewrites.push_back({{"kind", nameOf(note.kind)}, {"text", note.text}, {"places", note.places}});
    std::vector<std::string> chunks(evaluation.plan.chunks.size());
    std::ranges::transform(evaluation.plan.chunks, chunks.begin(), &Chunk::toString);
    Json stages = Json::array();
    for (int index = 0; index < count(estimate.stages); ++index)
        stages.push_back(stageJson(evaluation, index));
    Json json = {{"step_seconds", estimate.stepSeconds},
                 {"time_basis", estimate.work.basis()},
                 {"measured_fraction", estimate.work.measuredFraction()},
                 {"samples_per_second", evaluation.samplesPerSecond()},
                 {"idle_fraction", estimate.idleFraction},
                 {"fits", estimate.fits()},
                 {"schedule", choiceName(evaluation.plan.schedule)},
                 {"batch", samplesPerMicrobatch(evaluation.graph())},
                 {"microbatches", evaluation.program.microbatches},
                 {"checkpoints", evaluation.plan.checkpoints},
                 {"offloads", evaluation.plan.offloads},
                 {"chunks", chunks},
                 {"sharding", toJson(sharding)},
                 {"rewrites", rewrites},
                 {"devices", devices},
                 {"stages", stages},
                 {"unknown_ops", evaluation.costs().unknownOperators()}};
    json.update(more);
    return json;
}

void printEstimate(const Evaluation& evaluation, const ReportOptions& options,
                   const std::optional<Remedy>& remedy) {
    for (const std::string& notice : evaluation.notices)
        printNotice(notice);
    if (options.json) {
        printJson(estimateJson(evaluation, options, {{"suggestion", remedy ? toJson(*remedy) : Json()}}));
        return;
    }
    printAsTables(evaluation, options);
    if (remedy)
        fmt::print("{}, {}: {}.\n",
                   evaluation.estimate.fits() ? "The stages are uneven. To be faster" : "To fit",
                   remedy->flags, remedy->effect(evaluation.estimate));
}

Json briefJson(const Evaluation& evaluation) {
    const Plan& plan = evaluation.plan;
    int64_t peakBytes = 0;
    for (const DeviceEstimate& device : evaluation.estimate.devices)
        peakBytes = std::max(peakBytes, device.peak.total());
    return {{"devices", plan.devices.size()},
            {"batch", samplesPerMicrobatch(evaluation.graph())},
            {"microbatches", evaluation.program.microbatches},
            {"step_seconds", evaluation.estimate.stepSeconds},
            {"samples_per_second", evaluation.samplesPerSecond()},
            {"peak_bytes", peakBytes},
            {"fits", evaluation.estimate.fits()},
            {"schedule", choiceName(plan.schedule)},
            {"cuts", plan.cuts},
            {"checkpoints", plan.checkpoints},
            {"offloads", plan.offloads}};
}

} // namespace seamline
