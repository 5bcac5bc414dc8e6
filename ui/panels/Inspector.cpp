#include "ui/panels/Inspector.h"

#include "core/base/Text.h"
#include "core/base/Units.h"
#include "core/cost/Experts.h"
#include "ui/document/Descriptions.h"
#include "ui/support/Theme.h"

#include <QLabel>
#include <QPushButton>
#include <QVBoxLayout>

namespace seamline {
namespace {

constexpr int mostTensorsListed = 6;

struct Sheet {
    QString title;
    QString subtitle;
    QString tip;
    QList<std::pair<QString, QString>> facts;

    void add(const QString& name, const QString& value) { facts.emplace_back(name, value); }

    void addTensors(const QString& name, const Graph& graph, const std::vector<ValueId>& values) {
        for (int index = 0; index < std::min(count(values), mostTensorsListed); ++index)
            add(index == 0 ? name : QString(), qt(graph.type(values[index]).toString()));
        if (count(values) > mostTensorsListed)
            add({}, Inspector::tr("and more"));
    }
};

void addCosts(Sheet& sheet, const Evaluation& evaluation, NodeRange nodes, const Totals& totals) {
    Duration forward;
    Duration backward;
    for (const Stage& stage : evaluation.program.stages) {
        const DeviceCosts& costs = *evaluation.estimate.devices[stage.device].costs;
        for (NodeId id = std::max(nodes.begin, stage.nodes.begin); id < std::min(nodes.end, stage.nodes.end);
             ++id) {
            forward += costs.node(id).forward;
            backward += costs.node(id).backward;
        }
    }
    sheet.add(Inspector::tr("Parameters"),
              qt(formatCount(totals.parameters) + " · " + formatBytes(totals.parameterBytes)));
    sheet.add(Inspector::tr("Forward"),
              marked(formatFlops(totals.forwardFlops()) + " · " + formatSeconds(forward.seconds), totals));
    sheet.add(Inspector::tr("Backward"),
              marked(formatFlops(totals.backwardFlops()) + " · " + formatSeconds(backward.seconds), totals));
    sheet.add(Inspector::tr("Times are"), qt((forward += backward).basis()));
    sheet.add(Inspector::tr("Saved, plain"), marked(formatBytes(totals.savedBytes), totals));
    if (evaluation.markers.hasRegion(nodes))
        sheet.add(Inspector::tr("Saved, checkpointed"), qt(formatBytes(keptBytes(evaluation, nodes))));
}

Sheet modelSheet(const Evaluation& evaluation, const Model& model) {
    const Graph& graph = evaluation.graph();
    Sheet sheet{qt(graph.calls.front().className), qt(counted(count(graph.nodes), "node"))};
    sheet.subtitle += model.hasWeights ? Inspector::tr(", for one micro-batch")
                                       : Inspector::tr(", no weights, for one micro-batch");
    sheet.addTensors(Inspector::tr("Inputs"), graph, graph.inputs);
    addCosts(sheet, evaluation, graph.allNodes(), evaluation.costs().model());
    if (const int64_t inactive = inactiveParameters(graph); inactive > 0)
        sheet.add(Inspector::tr("Active parameters"),
                  qt(formatCount(evaluation.costs().model().parameters - inactive)));
    return sheet;
}

Sheet cutSheet(const Evaluation& evaluation, NodeId position) {
    const int stage = std::max(evaluation.markers.stageOf(position) - 1, 0);
    Sheet sheet{Inspector::tr("Cut %1 | %2").arg(stage).arg(stage + 1),
                Inspector::tr("before %1").arg(qt(evaluation.subject->places.nameOfCut(position)))};
    if (!evaluation.markers.hasCut(position))
        return sheet;
    const int64_t bytes = evaluation.bytesCrossing(stage);
    sheet.add(Inspector::tr("Sends"),
              qt(formatBytes(bytes) + " · " + formatSeconds(evaluation.linkAfter(stage).secondsFor(bytes))));
    sheet.add(Inspector::tr("Over"), qt(describe(evaluation.linkAfter(stage))));
    sheet.add(Inspector::tr("Gradients back"),
              qt(formatBytes(totalOf(evaluation.estimate.stages[stage].receivedGradients))));
    sheet.addTensors(Inspector::tr("Tensors"), evaluation.graph(), evaluation.program.stages[stage].sent);
    return sheet;
}

Sheet rangeSheet(const Evaluation& evaluation, const Selection& selection) {
    const Graph& graph = evaluation.graph();
    const Places& places = evaluation.subject->places;
    const NodeRange nodes = selection.nodes;
    const Node& last = graph.nodes[nodes.end - 1];
    Sheet sheet{selection.kind == Selection::Kind::Offload ? Inspector::tr("Offload")
                                                           : Inspector::tr("Checkpoint"),
                qt(places.nameOfRange(nodes)).replace("..", " .. ")};
    if (selection.kind == Selection::Kind::Member) {
        sheet.title = qt(selection.call == none ? "%" + last.name : places.nameOfCall(selection.call));
        sheet.subtitle = kindOf(graph, {selection.call, nodes});
        if (last.source != none) {
            const SourceLine& source = graph.sources[last.source];
            sheet.subtitle +=
                QStringLiteral(" · %1:%2").arg(qt(afterLast(source.file, '/'))).arg(source.line);
            sheet.tip = plainTip(qt(source.file + "\n" + source.code));
        }
        if (selection.call == none)
            sheet.addTensors(Inspector::tr("Inputs"), graph, last.inputs);
    }
    sheet.addTensors(Inspector::tr("Outputs"), graph, resultsOf(graph, nodes, mostTensorsListed + 1));
    addCosts(sheet, evaluation, nodes, evaluation.costs().sum(nodes));
    if (const int device = evaluation.deviceOf(nodes.begin); evaluation.markers.hasOffload(nodes))
        sheet.add(Inspector::tr("%1 keeps on the host").arg(deviceLabel(evaluation.estimate, device)),
                  qt(formatBytes(evaluation.estimate.devices[device].hostBytes)));
    return sheet;
}

QPushButton* buttonFor(QAction& action) {
    auto* button = new QPushButton;
    const auto follow = [button, &action] {
        button->setText(action.text());
        button->setToolTip(action.shortcut().toString(QKeySequence::NativeText));
        button->setHidden(!action.isEnabled());
    };
    QObject::connect(&action, &QAction::changed, button, follow);
    QObject::connect(button, &QPushButton::clicked, &action, &QAction::trigger);
    button->setText(action.text());
    button->hide();
    return button;
}

} // namespace

Inspector::Inspector(Document& document, MarkerActions& actions)
    : m_document(document), m_title(plainLabel({}, "heading")), m_subtitle(plainLabel({}, "muted")),
      m_facts(new QLabel) {
    setObjectName("inspector");
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(14, 12, 14, 12);
    m_facts->setTextFormat(Qt::RichText);
    for (QLabel* label : {m_title, m_subtitle, m_facts}) {
        label->setWordWrap(true);
        label->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
        layout->addWidget(label);
    }
    for (QAction* action : actions.toggles())
        layout->addWidget(buttonFor(*action));
    layout->addStretch();
    connect(&document, &Document::planChanged, this, &Inspector::refresh);
    connect(&document, &Document::selectionChanged, this, &Inspector::refresh);
    refresh();
}

void Inspector::refresh() {
    const Evaluation& evaluation = m_document.evaluation();
    const Selection& selection = m_document.selection();
    const Sheet sheet = selection.kind == Selection::Kind::Nothing
                            ? modelSheet(evaluation, m_document.study().model())
                        : selection.kind == Selection::Kind::Cut ? cutSheet(evaluation, selection.nodes.begin)
                                                                 : rangeSheet(evaluation, selection);
    // A zero-width space lets a long path break after a dot.
    const auto breakable = [](QString text) {
        return text.size() > 32 ? text.replace('.', QStringLiteral(".\u200B")) : text;
    };
    m_title->setText(breakable(sheet.title));
    m_subtitle->setText(breakable(sheet.subtitle));
    m_subtitle->setToolTip(sheet.tip);
    QString html = "<table width='100%' cellpadding='2' cellspacing='0'>";
    for (const auto& [name, value] : sheet.facts)
        html += QStringLiteral(
                    "<tr><td style='color:%1; white-space:nowrap'>%2</td><td align='right'>%3</td></tr>")
                    .arg(Theme::current().mutedInk.name(), name.toHtmlEscaped(), value.toHtmlEscaped());
    m_facts->setText(html + "</table>");
}

} // namespace seamline
