#include "ui/document/Descriptions.h"

#include "ui/support/Theme.h"

#include <QObject>

#include <set>

namespace seamline {
namespace {

void findKept(const Graph& graph, const std::vector<Block>& blocks, NodeRange nodes,
              std::set<StorageId>& kept) {
    for (const Block& block : blocks) {
        if (!block.isCheckpoint() || !block.nodes.overlaps(nodes))
            continue;
        if (!nodes.contains(block.nodes)) {
            findKept(graph, block.children, nodes, kept);
            continue;
        }
        for (const ValueId input : block.inputs)
            if (!isState(graph.storageRole(input)))
                kept.insert(graph.values[input].storage);
    }
}

} // namespace

QString nameOf(const Graph& graph, const CallMember& member) {
    return qt(member.call == none ? graph.nodes[member.nodes.begin].name : shortName(graph, member.call));
}

QString kindOf(const Graph& graph, const CallMember& member) {
    if (member.call == none)
        return qt(graph.nodes[member.nodes.begin].op);
    const ModuleCall& call = graph.calls[member.call];
    return call.className.empty() ? QObject::tr("%1 modules").arg(call.children.size()) : qt(call.className);
}

QString shapeOf(const Graph& graph, NodeRange nodes) {
    const std::vector<ValueId> results = resultsOf(graph, nodes, 2);
    return results.empty() ? QString()
                           : qt(graph.type(results.front()).toString()) + (results.size() > 1 ? ", …" : "");
}

QString deviceLabel(const Estimate& estimate, int device) {
    return QStringLiteral("%1 %2")
        .arg(estimate.devices[device].spec.backend.kind == DeviceKind::Cuda ? "GPU" : "CPU")
        .arg(device);
}

QString verdictOn(const Evaluation& evaluation) {
    const Estimate& estimate = evaluation.estimate;
    QStringList over;
    for (int index = 0; index < count(estimate.devices); ++index)
        if (estimate.devices[index].spareBytes() < 0)
            over << deviceLabel(estimate, index);
    if (over.isEmpty())
        return evaluation.costs().model().unknownNodes > 0
                   ? QObject::tr("It may fit: some costs are unknown.")
                   : QObject::tr("The plan fits.");
    return over.size() == 1 ? QObject::tr("%1 does not fit.").arg(over.front())
                            : QObject::tr("%1 devices do not fit.").arg(over.size());
}

QString marked(const std::string& figure, const Totals& totals) {
    if (totals.unknownNodes == 0)
        return qt(figure);
    return figure.starts_with('0') ? QObject::tr("unknown") : qt(figure) + " + ?";
}

int64_t keptBytes(const Evaluation& evaluation, NodeRange nodes) {
    std::set<StorageId> kept;
    for (const Stage& stage : evaluation.program.stages)
        if (stage.nodes.overlaps(nodes))
            findKept(evaluation.graph(), stage.blocks, nodes, kept);
    int64_t bytes = 0;
    for (const StorageId storage : kept)
        bytes += evaluation.graph().storages[storage].bytes;
    return bytes;
}

} // namespace seamline
