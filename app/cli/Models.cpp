#include "app/cli/Models.h"

#include "app/cli/Output.h"
#include "core/base/Text.h"
#include "core/base/Units.h"
#include "core/device/UserFiles.h"
#include "core/plan/PlanFile.h"
#include "core/remote/Worker.h"
#include "core/rewrite/BindSizes.h"

#include <unistd.h>

#include <iostream>

namespace seamline {
namespace {

void printProgress(const std::string& text) {
    fmt::print(stderr, "{}\n", text);
}

bool userAgrees(const std::string& question) {
    if (!::isatty(STDIN_FILENO) || !::isatty(STDERR_FILENO))
        return false;
    fmt::print(stderr, "{} [y/N] ", question);
    std::string answer;
    std::getline(std::cin, answer);
    answer = lowercase(trimmed(answer));
    return answer == "y" || answer == "yes";
}

} // namespace

TraceOptions ModelOptions::traceOptions() const {
    TraceOptions options{.trustsRemoteCode = trustsRemoteCode};
    for (const std::string& input : inputs)
        withContext("--input", [&] { options.setInput(InputSpec::parse(input)); });
    for (const std::string& setting : settings)
        withContext("--set", [&] { options.addSetting(setting); });
    if (dropsWeights)
        options.weights = false;
    return options;
}

TraceContext ModelOptions::context() const {
    return {.python = python, .ignoresCache = ignoresCache, .progress = printProgress};
}

Machine MeasurementOptions::machine() const {
    Machine machine = detectMachine();
    if (!ignoresCache)
        loadCachedMeasurements(machine);
    for (const std::string& file : files)
        machine.measurements.add(Measurements::load(file));
    return machine;
}

std::optional<int64_t> parseHostMemory(const std::string& text) {
    if (text.empty())
        return std::nullopt;
    return withContext("--host-memory", [&] { return parseBytes(text, 0); });
}

RunObserver printingObserver() {
    return {.progress = [](const Progress& progress) { printProgress(progress.text); },
            .notice = [](const Notice& notice) { printNotice(notice.text); }};
}

OpenPlan openPlan(const PlanFileOptions& options, bool mayHaveChanged) {
    Plan plan = loadPlan(options.file);
    const Machine machine = options.measurements.machine();
    const auto open = [&](bool isTrusted) {
        Study study = withContext(options.file, [&] {
            const TraceContext context{
                .python = options.python, .isTrusted = isTrusted, .progress = printProgress};
            return mayHaveChanged ? Study(plan.model, plan.trace, machine, context)
                                  : Study::of(plan, machine, context);
        });
        return OpenPlan{plan, std::move(study)};
    };
    try {
        return open(options.isTrusted);
    } catch (const Error& error) {
        if (error.kind() != Error::Kind::NeedsTrust)
            throw;
        if (!userAgrees(fmt::format("{} Go on?", error.what())))
            throw badInput("{} Nothing was run. If you trust the plan and its model, add --trust.",
                           error.what());
    }
    return open(true);
}

Graph applyDimFlags(const Study& study, const std::vector<std::string>& flags, Plan& plan) {
    for (const std::string& flag : flags) {
        const std::vector<std::string_view> parts = split(flag, '=');
        const int64_t value = parts.size() == 2 ? parseInteger(trimmed(parts[1])).value_or(0) : 0;
        if (value < 1)
            throw badInput("--dim: '{}' must be a name and a whole number from 1 up, like batch=4.", flag);
        plan.dims[std::string(trimmed(parts[0]))] = value;
    }
    const Graph& graph = *study.model().graph;
    try {
        return withContext("--dim", [&] { return bindSizes(graph, plan.dims); });
    } catch (const Error& error) {
        if (error.kind() != Error::Kind::NeedsTrace)
            throw;
        std::string inputs;
        for (const InputSpec& input : withInputsAt({}, graph, plan.dims).inputs)
            inputs += fmt::format(" --input '{}'", input.toString());
        throw badInput("{} {}{}", error.what(),
                       study.isTraceable() ? "To trace it again at that size, replace --dim with"
                                           : "Export it again at that size, or trace its source with",
                       inputs);
    }
}

} // namespace seamline
