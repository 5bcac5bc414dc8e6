#include "app/cli/Commands.h"
#include "app/cli/EstimateReport.h"
#include "app/cli/Output.h"
#include "core/base/Text.h"
#include "core/base/Units.h"
#include "core/export/ReadBack.h"
#include "core/plan/PlanFile.h"
#include "core/program/Schedules.h"
#include "core/remote/Worker.h"
#include "core/study/Expressible.h"
#include "core/study/Limits.h"
#include "core/study/NodeTable.h"
#include "core/target/Abilities.h"

namespace seamline {
namespace {

template <typename Enum>
void applyChoice(std::string_view flag, const std::string& word, Enum& choice) {
    if (!word.empty())
        choice = withContext(flag, [&] { return parseChoice<Enum>(word); });
}

void applyBatch(const PlanOptions& options, Plan& plan) {
    if (options.microbatches.value_or(1) < 1)
        throw badInput("--microbatches: must be at least 1.");
    if (options.globalBatch.value_or(1) < 1)
        throw badInput("--global-batch: must be at least 1.");
    if (options.globalBatch || options.microbatches)
        plan.globalBatch = options.globalBatch;
    if (!options.globalBatch)
        plan.microbatches = options.microbatches.value_or(plan.microbatches);
    else if (options.microbatches)
        throw badInput(
            "--global-batch: fixes the samples per step instead of --microbatches. Give one of them.");
}

void applySchedule(const PlanOptions& options, Plan& plan) {
    const bool isFile = options.schedule.find_first_of("./") != std::string::npos;
    if (!isFile) {
        applyChoice("--schedule", options.schedule, plan.schedule);
        if (plan.schedule == Schedule::Custom)
            throw badInput("--schedule: for a custom schedule, name its CSV file.");
        return;
    }
    plan.schedule = Schedule::Custom;
    withContext("--schedule", [&] {
        plan.customOrder = loadPassOrder(options.schedule);
        withContext(options.schedule, [&] { makeTimetable(plan.customOrder); });
    });
    plan.microbatches = microbatchesIn(plan.customOrder);
}

DeviceChoices chosenDevices(const PlanOptions& options, Plan plan, const Machine& machine) {
    if (!options.devices.empty())
        return withContext("--devices", [&] { return parseDevices(options.devices, machine); });
    if (plan.schedule == Schedule::Custom)
        return localDevices(machine, count(plan.customOrder));
    if (options.splits.empty() && !options.stages)
        return localDevices(machine, std::max(1, count(machine.gpus)));
    plan.devices.resize(1);
    const int stages = options.stages.value_or(count(options.splits) + 1);
    return localDevices(machine, (stages + usualStages(plan) - 1) / usualStages(plan));
}

void applyHardware(const PlanOptions& options, const Catalogue& catalogue, DeviceChoices& devices) {
    if (!options.memory.empty())
        withContext("--memory", [&] { setMemory(devices, options.memory); });
    if (!options.reserve.empty())
        withContext("--reserve", [&] { setReserve(devices, options.reserve); });
    if (options.devicesPerHost)
        withContext("--per-host", [&] { setDevicesPerHost(devices, *options.devicesPerHost); });
    for (DeviceChoice& device : devices) {
        if (!options.link.empty())
            device.link = withContext("--link", [&] { return catalogue.link(options.link); });
        if (!options.network.empty())
            device.network = withContext("--network", [&] { return catalogue.link(options.network); });
    }
}

void applySettings(const PlanOptions& options, Study& study, Plan& plan) {
    applyDimFlags(study, options.dims, plan);
    applySchedule(options, plan);
    applyChoice("--precision", options.precision, plan.precision);
    applyChoice("--optimizer", options.optimizer, plan.optimizer);
    applyChoice("--loss", options.loss, plan.loss);
    applyBatch(options, plan);
    plan.learningRate = options.learningRate.value_or(plan.learningRate);
    plan.clipNorm = options.clipNorm ? options.clipNorm : plan.clipNorm;
}

/// Where a flag and the layout disagree, the flag wins, except about the number of devices.
void applyLayout(const PlanOptions& options, Study& study, Plan& plan) {
    const size_t devices = plan.devices.size();
    if (options.devices.empty())
        plan.devices.resize(1);
    plan = withContext("--from", [&] { return withLayout(study, plan, layoutFrom(options.layout)); });
    if (!options.devices.empty() && plan.devices.size() != devices)
        printNotice(fmt::format("The layout has {}, so the plan is for {}.",
                                counted(count(plan.devices), "device"), formatDevices(plan.devices)));
    if (options.isInference)
        plan = withInference(plan, true);
    applySettings(options, study, plan);
}

Plan keptToFlag(Study& study, const Plan& plan) {
    const Nearest nearest = withContext("--for", [&] { return keptToTarget(study, plan); });
    for (const std::string& change : nearest.changes)
        printNotice(change);
    return nearest.plan;
}

/// What the flags have decided, and a search must therefore keep.
PlanPins pinsOf(const PlanOptions& options, const Plan& plan) {
    return {
        plan.cuts,
        options.checkpoints.empty() ? std::vector<std::string>() : plan.checkpoints,
        plan.offloads,
        !options.schedule.empty(),
        std::ranges::any_of(
            options.dims, [](const std::string& dim) { return trimmed(split(dim, '=').front()) == "batch"; }),
        options.keepsDeviceOrder};
}

Plan searched(const PlanOptions& options, Study& study, const Plan& plan) {
    SearchOptions search{.stages = options.stages, .hostBytes = parseHostMemory(options.hostMemory)};
    // Cuts are added only for devices that would have no stage.
    if (!plan.pins.cuts.empty() && count(plan.cuts) + 1 >= count(plan.devices))
        search.stages = count(plan.cuts) + 1;
    Planner planner(study, search);
    return options.isAuto ? autoPlan(planner, plan) : fitToMemory(planner, plan);
}

} // namespace

void planCommand(const PlanOptions& options) {
    Study study(options.model.reference, options.model.traceOptions(), options.measurements.machine(),
                options.model.context());
    Plan plan = study.defaultPlan();
    if (!options.target.empty())
        applyChoice("--for", options.target, plan.target.emplace());
    if (plan.target == Target::Accelerate)
        plan.microbatches = 1;
    plan = withInference(plan, options.isInference || (plan.target && !abilitiesOf(*plan.target).trains));
    applySettings(options, study, plan);
    plan.devices = chosenDevices(options, plan, study.machine());
    if (!options.layout.empty())
        applyLayout(options, study, plan);
    applyHardware(options, study.machine().catalogue, plan.devices);

    const Places& places = withContext(options.loss.empty() ? options.model.reference : "--loss", [&] {
                               return study.subjectFor(plan);
                           })->places;
    if (isConstrained(plan))
        withContext("--for", [&] { study.subjectFor(plan)->divisionFor(*plan.target); });
    if (options.layout.empty())
        plan.cuts = options.splits;
    withContext("--split", [&] { resolveMarkers(plan, places); });
    if (!options.checkpoints.empty())
        plan.checkpoints = options.checkpoints;
    withContext("--checkpoint", [&] { resolveMarkers(plan, places); });
    plan.offloads = options.offloads;
    storeMarkers(withContext("--offload", [&] { return resolveMarkers(plan, places); }), places, plan);
    const bool searches = options.isAuto || options.fitsMemory;
    if (!searches && !options.hostMemory.empty())
        throw badInput("--host-memory: limits what --auto and --fit offload. Add one of them.");
    if (searches || options.usesSquareRoot)
        plan.pins = pinsOf(options, plan);
    else if (!options.dropsOwnCheckpoints && !plan.isInference && options.layout.empty())
        plan = study.withOwnCheckpoints(plan);
    if (options.splits.empty() && options.layout.empty() && (!options.isAuto || !options.balance.empty())) {
        const size_t balance = withContext("--balance", [&] {
            return choose(options.balance.empty() ? "flops" : options.balance, balanceNames(), "quantities");
        });
        plan.cuts = withContext(options.stages ? "--stages" : "--devices", [&] {
            return study
                .balanced(plan, static_cast<Balance>(balance), options.stages.value_or(usualStages(plan)))
                .cuts;
        });
    }

    // A layout is where a search starts, and no decision.
    if (options.isAuto)
        plan.pins.cuts = options.layout.empty() ? plan.cuts : std::vector<std::string>();
    if (options.usesSquareRoot)
        plan = study.withSquareRootCheckpoints(plan);
    // Auto plan has yet to make the stages that the target would judge.
    if (!options.isAuto || !plan.pins.cuts.empty())
        plan = keptToFlag(study, plan);
    if (searches)
        plan = searched(options, study, plan);

    const Evaluation evaluation = study.evaluate(plan);
    savePlan(plan, options.output);
    if (options.loss.empty() && study.guessesLoss() && !plan.isInference)
        printNotice("The model's first output is no loss, so the plan uses mse. Choose another with --loss.");
    if (searches && !options.report.json)
        fmt::print("Chosen: {}.\n\n", outlineOf(plan));
    printEstimate(evaluation, options.report, options.isAuto ? std::nullopt : findRemedy(study, plan));
}

void estimateCommand(const EstimateOptions& options) {
    OpenPlan open = openPlan(options.plan);
    const Evaluation evaluation =
        withContext(options.plan.file, [&] { return open.study.evaluate(open.plan); });
    if (!options.scheduleFile.empty())
        savePassOrder(evaluation.program.passOrder(), options.scheduleFile);
    if (!options.tableFile.empty())
        saveNodeTable(evaluation, sortedNodes(evaluation, 0, false), options.tableFile);
    const std::optional<Remedy> remedy = findRemedy(open.study, open.plan);
    if (!options.suggestedFile.empty()) {
        if (!remedy)
            printNotice("There is no edit to suggest, so the plan is written as it is.");
        savePlan(remedy ? remedy->plan : open.plan, options.suggestedFile);
    }
    printEstimate(evaluation, options.report, remedy);
}

} // namespace seamline
