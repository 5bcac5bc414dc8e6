#include "app/cli/Commands.h"
#include "app/cli/Output.h"
#include "core/base/Text.h"
#include "core/base/Units.h"
#include "core/plan/PlanFile.h"
#include "core/rewrite/BindSizes.h"
#include "core/study/Limits.h"

#include <nlohmann/json.hpp>

namespace seamline {
namespace {

Json toJson(const Evaluation& evaluation) {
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
            {"schedule", choiceName(plan.schedule)},
            {"cuts", plan.cuts},
            {"checkpoints", plan.checkpoints},
            {"offloads", plan.offloads}};
}

void printCurve(const std::vector<CurvePoint>& curve) {
    Table table({"Schedule", "Memory", "Step", "Checkpoints", "Offloads"}, 1);
    for (const auto& [memoryBytes, found] : curve)
        table.add({choiceName(found.plan.schedule), formatBytes(memoryBytes),
                   formatSeconds(found.score.seconds), std::to_string(found.plan.checkpoints.size()),
                   std::to_string(found.plan.offloads.size())});
    table.print();
}

} // namespace

void exploreCommand(const ExploreOptions& options) {
    if (!options.output.empty() && options.fewestDevices == options.largestBatch)
        throw badInput("-o: writes the plan of --fewest-devices or of --largest-batch. Give one of them.");
    const bool asksAll = !options.curve && !options.fewestDevices && !options.largestBatch;
    OpenPlan open = openPlan(options.plan);
    const Evaluation given = withContext(options.plan.file, [&] { return open.study.evaluate(open.plan); });
    Planner planner(open.study, {.hostBytes = parseHostMemory(options.hostMemory)});
    Json json = Json::object();

    const auto answer = [&](const char* key, std::string_view title, const std::optional<Found>& found) {
        if (!found && !options.output.empty())
            throw failure("no plan fits, so there is none to write.");
        if (!found) {
            json[key] = nullptr;
            if (!options.json)
                fmt::print("{}: none does.\n", title);
            return;
        }
        const Evaluation evaluation = open.study.evaluate(found->plan);
        if (!options.output.empty())
            savePlan(found->plan, options.output);
        json[key] = toJson(evaluation);
        if (!options.json)
            fmt::print("{}: {} with micro-batches of {}, at {} a step and {:.1f} samples/s ({}).\n", title,
                       formatDevices(found->plan.devices), samplesPerMicrobatch(evaluation.graph()),
                       formatSeconds(found->score.seconds), evaluation.samplesPerSecond(),
                       outlineOf(found->plan));
    };

    if (asksAll || options.curve) {
        const std::vector<CurvePoint> curve = timeAgainstMemory(planner, open.plan);
        json["curve"] = Json::array();
        for (const auto& [memoryBytes, found] : curve) {
            json["curve"].push_back({{"memory_bytes", memoryBytes}});
            json["curve"].back().update(toJson(open.study.evaluate(found.plan)));
        }
        if (!options.json)
            printCurve(curve);
    }
    if (asksAll || options.fewestDevices)
        answer("fewest_devices", "Fewest devices that fit", onFewestDevices(planner, open.plan));
    if (asksAll && std::ranges::count(given.graph().dynamicSizes, "batch", &DynamicSize::name) == 0)
        printNotice("The model was traced for one batch size, so no larger one is tried.");
    else if (asksAll || options.largestBatch)
        answer("largest_batch", "Largest batch that fits",
               withContext("--largest-batch", [&] { return withLargestBatch(planner, open.plan); }));
    if (options.json)
        printJson(json);
}

} // namespace seamline
