#include "ui/document/OpenRequest.h"

#include "core/device/UserFiles.h"
#include "core/plan/PlanFile.h"
#include "core/remote/Worker.h"
#include "core/study/Samples.h"

#include <QFileInfo>

namespace seamline {
namespace {

/// A sample starts out cut, so that there is something to drag.
Plan firstPlan(Study& study, const Sample* sample) {
    Plan plan = study.defaultPlan();
    const Machine& machine = study.machine();
    const bool hasDevices = sample && !sample->devices.empty();
    plan.devices = hasDevices ? parseDevices(sample->devices, machine)
                              : localDevices(machine, std::max(sample ? 2 : 1, count(machine.gpus)));
    try {
        return study
            .evaluate(study.balanced(study.withOwnCheckpoints(plan), Balance::Flops, count(plan.devices)))
            .plan;
    } catch (const Error&) {
        // A model that cannot be cut there should still open.
        return study.defaultPlan();
    }
}

/// Throws if the plan does not suit the new trace, which leaves the old one open.
Plan carriedOver(Plan plan, const Study& study) {
    const Plan fresh = study.defaultPlan();
    plan.trace = fresh.trace;
    plan.fingerprint = fresh.fingerprint;
    plan.dims = fresh.dims;
    return plan;
}

} // namespace

Opened OpenRequest::open(const std::function<void(const std::string&)>& progress,
                         const std::stop_token& stop) const {
    TraceContext context{.python = python, .ignoresCache = ignoresCache, .progress = progress, .stop = stop};
    Machine machine = detectMachine();
    loadCachedMeasurements(machine);
    if (namesPlan(reference)) {
        Plan plan = loadPlan(reference);
        context.isTrusted = trustsPlan;
        return withContext(reference, [&]() -> Opened {
            auto study = std::make_shared<Study>(Study::of(plan, machine, context));
            return {study, study->evaluate(plan),
                    QFileInfo(QString::fromStdString(reference)).absoluteFilePath()};
        });
    }
    // A plan may have opened from the cache, with nobody asked.
    context.isTrusted = trustsPlan || keptPlanFile.isEmpty();
    auto study = std::make_shared<Study>(reference, options, machine, context);
    return withContext(reference, [&]() -> Opened {
        if (keptPlan)
            return {study, study->evaluate(carriedOver(*keptPlan, *study)), keptPlanFile, true};
        return {study, study->evaluate(firstPlan(*study, findSample(reference)))};
    });
}

} // namespace seamline
