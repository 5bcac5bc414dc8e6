#include "ui/document/Placement.h"

#include "ui/document/Descriptions.h"
#include "ui/support/Theme.h"

#include <QMenu>

#include <algorithm>

namespace seamline {

std::vector<std::string> deviceNames(const Machine& machine) {
    std::vector<std::string> names = {"cpu"};
    for (int gpu = 0; gpu < count(machine.gpus); ++gpu)
        names.push_back(fmt::format("cuda:{}", gpu));
    for (const GpuModel& gpu : machine.catalogue.gpus)
        names.push_back(gpu.name);
    return names;
}

void fillPlacementMenu(QMenu& menu, Document& document) {
    menu.clear();
    const Evaluation& evaluation = document.committed();
    const DeviceChoices& devices = evaluation.plan.devices;
    const int stage = evaluation.markers.stageOf(document.selection().nodes.begin);
    const int own = evaluation.program.stages[stage].device;
    const QString act = Document::tr("Assign stage %1").arg(stage);

    DeviceChoices offered = {devices[own]};
    for (int other = 0; other < count(devices); ++other) {
        if (std::ranges::count(offered, devices[other]) > 0)
            continue;
        offered.push_back(devices[other]);
        menu.addAction(Document::tr("Swap with %1 (%2)")
                           .arg(deviceLabel(evaluation.estimate, other), qt(devices[other].name)),
                       &document, [=, &document] {
                           document.change(act, [=](Study&, Plan plan) {
                               std::swap(plan.devices.at(own), plan.devices.at(other));
                               return plan;
                           });
                       });
    }
    menu.addSeparator();
    for (const std::string& name : deviceNames(document.study().machine())) {
        QAction* action = menu.addAction(qt(name), &document, [=, &document] {
            document.change(act, [=](Study& study, Plan plan) {
                plan.devices.at(own).become(parseDeviceList(name, study.machine()).front());
                return plan;
            });
        });
        action->setCheckable(true);
        action->setChecked(name == devices[own].name);
    }
}

} // namespace seamline
