#include "core/study/Problems.h"

#include "core/rewrite/Inference.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace seamline {

std::vector<Problem> problemsOf(const Evaluation& evaluation, const Study& study) {
    using enum Problem::Kind;
    const Machine& machine = study.machine();
    const Markers& markers = evaluation.markers;
    std::vector<Problem> problems;
    for (const std::string& notice : study.model().notices)
        problems.push_back({Trace, notice});
    for (const std::string& notice : machine.notices)
        problems.push_back({UserFile, notice});

    if (const std::vector<std::string>& unknown = evaluation.costs().unknownOperators(); !unknown.empty()) {
        NodeId first = 0;
        while (evaluation.costs().sum({0, first + 1}).unknownNodes == 0 &&
               first + 1 < count(evaluation.graph().nodes))
            ++first;
        problems.push_back(
            {UnknownCost,
             fmt::format("The figures are too low, because the cost of these operators is unknown: {}.",
                         fmt::join(unknown, ", ")),
             {first, first + 1}});
    }

    for (const DeviceChoice& device : evaluation.plan.devices)
        if (device.gpuIndex() && !device.isOn(machine))
            problems.push_back({Devices, fmt::format("There is no {} here, so it is estimated as {}.",
                                                     device.name, device.like)});
    if (const int workers = cpuWorkers(evaluation.plan.devices); workers > machine.cores)
        problems.push_back(
            {Devices,
             fmt::format("The step time assumes a core for each of {} CPU workers, and this machine has {}.",
                         workers, machine.cores)});

    for (const RewriteNote& note : evaluation.subject->training.notes)
        if (note.kind == RewriteNote::Kind::Replicated)
            problems.push_back({Replicated, note.toString()});

    if (evaluation.plan.isInference) {
        if (!markers.regions.empty() || !markers.offloads.empty())
            problems.push_back({IdleMarkers, "Checkpoints and offloads have no effect in inference."});
        if (const NodeId node = firstRandomNode(evaluation.graph()); node != none)
            problems.push_back(
                {RandomInference,
                 fmt::format("The model was traced in training mode, and {} still draws random numbers.",
                             evaluation.graph().describe(node)),
                 {node, node + 1}});
    } else if (!evaluation.graph().nodes.back().runsBackward) {
        problems.push_back(
            {NoGradient, "No trainable parameter affects the loss, so a step has no backward pass."});
    }

    for (const NodeRange offload : markers.offloads)
        if (std::ranges::any_of(markers.regions, [&](NodeRange region) {
                return region.contains(offload) && region.begin < offload.begin;
            }))
            problems.push_back(
                {IdleOffload,
                 fmt::format(
                     "Offloading {} has no effect inside a checkpoint. Offload the checkpoint instead.",
                     evaluation.subject->places.nameOfRange(offload)),
                 offload});
    return problems;
}

} // namespace seamline
