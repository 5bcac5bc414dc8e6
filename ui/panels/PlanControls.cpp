#include "ui/panels/PlanControls.h"

#include "core/base/Text.h"
#include "core/base/Units.h"
#include "core/graph/SizeNames.h"
#include "core/plan/Runtimes.h"
#include "core/study/Generation.h"
#include "ui/document/Descriptions.h"
#include "ui/document/Placement.h"
#include "ui/document/ScheduleFiles.h"
#include "ui/panels/JobDialog.h"
#include "ui/panels/PlanBox.h"
#include "ui/panels/ShardingDialog.h"
#include "ui/support/FlowLayout.h"
#include "ui/support/Theme.h"

#include <QComboBox>
#include <QDialog>
#include <QFormLayout>
#include <QLabel>
#include <QPushButton>
#include <fmt/ranges.h>

#include <set>

namespace seamline {
namespace {

/// `unset` stands for devices that have no such amount.
std::string amountsText(const DeviceChoices& devices, std::optional<int64_t> DeviceChoice::* field,
                        const std::string& unset) {
    std::vector<std::string> amounts;
    for (const DeviceChoice& device : devices)
        if (device.*field)
            amounts.push_back(formatBytes(*(device.*field)));
    if (std::set(amounts.begin(), amounts.end()).size() == 1)
        amounts.resize(1);
    return amounts.empty() ? unset : fmt::to_string(fmt::join(amounts, ","));
}

} // namespace

PlanControls::PlanControls(Document& document) : m_document(document), m_row(new FlowLayout(this)) {
    m_row->setContentsMargins(0, 0, 0, 0);
    m_row->setSpacing(10);
    addDevices();
    addSizes();
    addSchedule();
    addToRow(makePlanBox(
        m_document, tr("Micro-batches"), {"1", "2", "4", "8", "16", "32", "64"}, 54,
        [](const Evaluation& now) { return std::to_string(now.program.microbatches); },
        [](Study&, Plan plan, const std::string& text) {
            plan.microbatches = wholeNumber(text);
            plan.globalBatch.reset();
            return plan;
        }));
    addSharding();
    m_job = new JobDialog(m_document, this);
    addMoreSettings();
}

template <typename Enum>
QComboBox* PlanControls::makeChoice(const QString& name, Enum Plan::* field) {
    return makePlanBox(
        m_document, name, namesOf<Enum>(), 0,
        [field](const Evaluation& now) { return choiceName(now.plan.*field); },
        [field](Study&, Plan plan, const std::string& text) {
            plan.*field = parseChoice<Enum>(text);
            return plan;
        });
}

QComboBox* PlanControls::makeLoss() {
    static const std::string function = "a function…";
    std::vector<std::string> choices = namesOf<Loss>();
    choices.push_back(function);
    QComboBox* box = makePlanBox(
        m_document, tr("Loss"), choices, 0,
        [](const Evaluation& now) {
            return now.plan.trace.loss.empty() ? choiceName(now.plan.loss) : function;
        },
        [](Study&, Plan plan, const std::string& text) {
            if (text != function && plan.trace.loss.empty())
                plan.loss = parseChoice<Loss>(text);
            return plan;
        });
    // A function is part of the trace, so it takes a new one to add or drop it.
    connect(box, &QComboBox::activated, this, [this](int index) {
        if (index == count(namesOf<Loss>()) || !m_document.plan().trace.loss.empty())
            emit traceWanted();
    });
    return box;
}

void PlanControls::addToRow(QComboBox* box) {
    auto* pair = new QWidget;
    auto* layout = new QHBoxLayout(pair);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->setSpacing(5);
    layout->addWidget(plainLabel(box->accessibleName(), "caption"));
    layout->addWidget(box);
    m_row->addWidget(pair);
}

void PlanControls::addDevices() {
    const Machine& machine = m_document.study().machine();
    std::vector<std::string> choices = {"cpu", "2xcpu", "4xcpu"};
    if (!machine.gpus.empty())
        choices.insert(choices.begin(), formatDevices(localDevices(machine, count(machine.gpus))));
    for (const GpuModel& device : machine.catalogue.gpus)
        choices.push_back("4x" + device.name);
    addToRow(makePlanBox(
        m_document, tr("Devices"), choices, 128,
        [](const Evaluation& now) { return formatDevices(now.plan.devices); },
        [](Study& study, Plan plan, const std::string& text) {
            return withDevices(study, std::move(plan), parseDevices(text, study.machine()));
        }));
    addToRow(makePlanBox(
        m_document, tr("Memory"), {"all", "8 GiB", "16 GiB", "24 GiB", "40 GiB", "80 GiB"}, 88,
        [](const Evaluation& now) {
            return amountsText(now.plan.devices, &DeviceChoice::memoryBytes, "all");
        },
        [](Study&, Plan plan, const std::string& text) {
            for (DeviceChoice& device : plan.devices)
                device.memoryBytes.reset();
            if (text != "all" && !text.empty())
                setMemory(plan.devices, text);
            return plan;
        }));
}

void PlanControls::addSchedule() {
    static const std::string fromFile = "from a file…";
    std::vector<std::string> choices = namesOf<Schedule>();
    choices.back() = fromFile;
    QComboBox* box = makePlanBox(
        m_document, tr("Schedule"), choices, 0,
        [](const Evaluation& now) {
            return now.plan.schedule == Schedule::Custom ? fromFile : choiceName(now.plan.schedule);
        },
        [](Study& study, Plan plan, const std::string& text) {
            return text == fromFile ? plan : study.withSchedule(std::move(plan), parseChoice<Schedule>(text));
        });
    connect(box, &QComboBox::activated, this, [this](int index) {
        if (static_cast<Schedule>(index) == Schedule::Custom)
            loadSchedule(m_document, this);
    });
    addToRow(box);
}

void PlanControls::addSizes() {
    const Graph& graph = m_document.evaluation().graph();
    std::vector<std::string> names;
    for (const DynamicSize& size : graph.dynamicSizes)
        if (std::ranges::find(names, size.name) == names.end())
            names.push_back(size.name);
    // Changing one of these offers a new trace.
    const SymbolValues fixed =
        m_document.study().isTraceable() ? staticSizes(*m_document.study().model().graph) : SymbolValues();
    for (const auto& [name, value] : fixed)
        names.insert(name == "batch" ? names.begin() : names.end(), name);

    for (const std::string& name : names) {
        std::vector<std::string> choices;
        for (int64_t value = name == "batch" ? 1 : 16; choices.size() < 10; value *= 2)
            choices.push_back(std::to_string(value));

        addToRow(makePlanBox(
            m_document, titleOfSize(name), choices, name == "batch" ? 54 : 68,
            [name, fixed](const Evaluation& now) {
                const auto dynamic = std::ranges::find(now.graph().dynamicSizes, name, &DynamicSize::name);
                return std::to_string(fixed.contains(name) ? fixed.at(name) : dynamic->value);
            },
            [name](Study&, Plan plan, const std::string& text) {
                plan.dims[name] = wholeNumber(text);
                return plan;
            }));
    }
}

QList<QComboBox*> PlanControls::makeHardwareBoxes() {
    constexpr int width = 140;
    static const std::string usual = "default";
    const auto linkBox = [this](const QString& name, std::optional<LinkModel> DeviceChoice::* field) {
        std::vector<std::string> names = {usual};
        for (const LinkModel& link : m_document.study().machine().catalogue.links)
            names.push_back(link.name);
        return makePlanBox(
            m_document, name, names, width,
            [field](const Evaluation& now) {
                const std::optional<LinkModel>& link = now.plan.devices.front().*field;
                return link ? link->name : usual;
            },
            [field](Study& study, Plan plan, const std::string& text) {
                for (DeviceChoice& device : plan.devices)
                    device.*field =
                        text == usual ? std::nullopt : std::optional(study.machine().catalogue.link(text));
                return plan;
            });
    };
    QComboBox* reserve = makePlanBox(
        m_document, tr("Reserve"), {usual, "0", "1 GiB", "2 GiB", "4 GiB"}, width,
        [](const Evaluation& now) {
            return amountsText(now.plan.devices, &DeviceChoice::reserveBytes, usual);
        },
        [](Study&, Plan plan, const std::string& text) {
            for (DeviceChoice& device : plan.devices)
                device.reserveBytes.reset();
            if (text != usual)
                setReserve(plan.devices, text);
            return plan;
        });
    reserve->setToolTip(
        tr("What a device must keep free beyond its peak. For a GPU, by default, %1 and %2 %.")
            .arg(qt(formatBytes(contextBytes)))
            .arg(fragmentationPercent));
    QComboBox* perHost = makePlanBox(
        m_document, tr("Devices per host"), {usual, "1", "2", "4", "8"}, width,
        [](const Evaluation& now) {
            const std::optional<int> first = now.plan.devices.front().host;
            return first ? std::to_string(std::ranges::count(now.plan.devices, first, &DeviceChoice::host))
                         : usual;
        },
        [](Study&, Plan plan, const std::string& text) {
            for (DeviceChoice& device : plan.devices)
                device.host.reset();
            if (text != usual)
                setDevicesPerHost(plan.devices, wholeNumber(text));
            return plan;
        });
    QComboBox* peers = makePlanBox(
        m_document, tr("Peer-to-peer copies"), {usual, "yes", "no"}, 0,
        [](const Evaluation& now) {
            const std::optional<bool> has = now.plan.devices.front().hasPeerCopies;
            return !has ? usual : *has ? "yes" : "no";
        },
        [](Study&, Plan plan, const std::string& text) {
            for (DeviceChoice& device : plan.devices)
                device.hasPeerCopies = text == usual ? std::nullopt : std::optional(text == "yes");
            return plan;
        });
    peers->setToolTip(tr("Without them, what GPUs send each other over PCIe passes through the host"));
    return {reserve, perHost, peers, linkBox(tr("Link within a host"), &DeviceChoice::link),
            linkBox(tr("Network"), &DeviceChoice::network)};
}

void PlanControls::addSharding() {
    m_sharding = new ShardingDialog(m_document, this);
    auto* button = new QPushButton;
    button->setToolTip(tr("Tensor, sequence, data and expert parallelism, chunks and clean-up"));
    button->setAccessibleName(m_sharding->windowTitle());
    const auto show = [this, button] {
        const std::string text = m_document.plan().sharding.toString();
        button->setText((text.empty() ? tr("Shard") : qt(text)) + "…");
    };
    connect(&m_document, &Document::planSettled, button, show);
    connect(button, &QPushButton::clicked, this, &PlanControls::showSharding);
    show();
    m_row->addWidget(button);
}

void PlanControls::showSharding() {
    m_sharding->show();
    m_sharding->activateWindow();
}

void PlanControls::showJob() {
    m_job->show();
    m_job->activateWindow();
}

void PlanControls::showSettings() {
    m_settings->show();
    m_settings->activateWindow();
}

void PlanControls::addMoreSettings() {

    QComboBox* rate = makePlanBox(
        m_document, tr("Learning rate"), {"0.01", "0.001", "0.0001"}, 140,
        [](const Evaluation& now) { return fmt::to_string(now.plan.learningRate); },
        [](Study&, Plan plan, const std::string& text) {
            plan.learningRate = realNumber(text);
            return plan;
        });
    QComboBox* clip = makePlanBox(
        m_document, tr("Clip gradients to norm"), {"none", "1"}, 140,
        [](const Evaluation& now) { return now.plan.clipNorm ? fmt::to_string(*now.plan.clipNorm) : "none"; },
        [](Study&, Plan plan, const std::string& text) {
            plan.clipNorm = text == "none" || text.empty() ? std::nullopt : std::optional(realNumber(text));
            return plan;
        });
    QComboBox* globalBatch = makePlanBox(
        m_document, tr("Fixed samples per step"), {"none"}, 140,
        [](const Evaluation& now) {
            return now.plan.globalBatch ? std::to_string(*now.plan.globalBatch) : "none";
        },
        [](Study&, Plan plan, const std::string& text) {
            plan.globalBatch =
                text == "none" || text.empty() ? std::nullopt : std::optional<int64_t>(wholeNumber(text));
            return plan;
        });

    QComboBox* mode = makePlanBox(
        m_document, tr("Mode"), {"training", "inference"}, 0,
        [](const Evaluation& now) { return now.plan.isInference ? "inference" : "training"; },
        [](Study&, Plan plan, const std::string& text) {
            return withInference(std::move(plan), text == "inference");
        });

    QComboBox* stages = makePlanBox(
        m_document, tr("Stages"), {"1", "2", "4", "8", "16"}, 140,
        [](const Evaluation& now) { return std::to_string(now.program.stages.size()); },
        [](Study& study, Plan plan, const std::string& text) {
            return study.balanced(std::move(plan), Balance::Flops, wholeNumber(text));
        });
    stages->setToolTip(tr("Another number places the cuts anew, balanced by FLOPs"));

    static const std::string anyTarget = "any target";
    std::vector<std::string> targets = namesOf<Target>();
    targets.insert(targets.begin(), anyTarget);
    QComboBox* target = makePlanBox(
        m_document, tr("For"), targets, 0,
        [](const Evaluation& now) { return now.plan.target ? choiceName(*now.plan.target) : anyTarget; },
        [](Study& study, Plan plan, const std::string& text) {
            plan.target = text == anyTarget ? std::nullopt : std::optional(parseChoice<Target>(text));
            return withUsualCache(study, withUsualZero(std::move(plan)));
        });
    target->setToolTip(
        tr("Edits and Auto plan keep to what this export target can express, and the estimate is for it"));

    QDialog* dialog = m_settings = new QDialog(this);
    dialog->setWindowTitle(tr("Plan settings"));
    auto* form = new QFormLayout(dialog);
    for (QComboBox* box :
         QList{target, mode, makeChoice(tr("Precision"), &Plan::precision), makeLoss(),
               makeChoice(tr("Optimizer"), &Plan::optimizer), rate, clip, globalBatch, stages} +
             makeHardwareBoxes())
        form->addRow(box->accessibleName(), box);
    auto* job = new QPushButton(m_job->windowTitle() + "…");
    job->setAutoDefault(false);
    connect(job, &QPushButton::clicked, this, &PlanControls::showJob);
    form->addRow(job);
    form->addRow(makeCloseButton(dialog));

    auto* button = new QPushButton;
    button->setToolTip(
        tr("Export target, training or inference, precision, loss, optimizer, clipping, reserve and links"));
    button->setObjectName("settings");
    button->setAccessibleName(dialog->windowTitle());
    const auto show = [this, button] {
        const Plan& plan = m_document.plan();
        button->setText(qt(choiceName(plan.precision) + (plan.tuning.lora ? " · LoRA" : "") +
                           (plan.target        ? " · " + choiceName(*plan.target)
                            : plan.isInference ? " · inference"
                                               : "") +
                           "…"));
    };
    connect(&m_document, &Document::planSettled, button, show);
    connect(button, &QPushButton::clicked, this, &PlanControls::showSettings);
    show();
    m_row->addWidget(button);
}

} // namespace seamline
