#include "ui/document/Document.h"

#include "core/plan/PlanFile.h"
#include "core/study/Samples.h"
#include "ui/support/Theme.h"

#include <QFileInfo>

namespace seamline {

class Document::ChangePlan : public QUndoCommand {
public:
    ChangePlan(Document& document, const QString& act, Evaluation after)
        : QUndoCommand(act), m_document(document), m_before(document.plan()), m_after(after.plan),
          m_ready(std::move(after)) {}

    void undo() override { m_document.adopt(m_document.m_study->evaluate(m_before)); }

    void redo() override {
        std::optional<Evaluation> ready = std::exchange(m_ready, std::nullopt);
        m_document.adopt(ready ? std::move(*ready) : m_document.m_study->evaluate(m_after));
    }

private:
    Document& m_document;
    Plan m_before;
    Plan m_after;
    std::optional<Evaluation> m_ready; ///< Too large to keep for every step of the history.
};

Document::Document(Opened opened)
    : m_study(std::move(opened.study)), m_committed(std::move(opened.evaluation)),
      m_planFile(std::move(opened.planFile)) {
    if (opened.isModified)
        m_undoStack.resetClean();
    connect(&m_undoStack, &QUndoStack::cleanChanged, this, &Document::fileChanged);
}

bool Document::change(const QString& act, const std::function<Plan(Plan)>& edit) {
    Plan edited;
    try {
        edited = edit(plan());
        Evaluation after = m_study->evaluate(edited);
        if (after.plan != plan())
            m_undoStack.push(new ChangePlan(*this, act, std::move(after)));
        return true;
    } catch (const Error& error) {
        const QString message = tr("%1: %2").arg(act, qt(error.what()));
        if (error.kind() != Error::Kind::NeedsTrace)
            emit refused(message);
        else if (m_study->isTraceable())
            emit traceOffered(message, traceAt(edited.dims));
        else
            emit refused(tr("%1 Export it again at that size, or open its source.").arg(message));
        // Controls that already show the refused value go back.
        emit planChanged();
        return false;
    }
}

OpenRequest Document::traceAt(const SymbolValues& dims) const {
    return {.reference = plan().model,
            .options = withInputsAt(plan().trace, *m_study->model().graph, dims),
            .keptPlan = plan(),
            .keptPlanFile = m_planFile};
}

bool Document::changeMarkers(const QString& act, const Markers& markers) {
    return change(act, [&](Plan plan) { return m_study->withMarkers(std::move(plan), markers); });
}

bool Document::preview(const Markers& markers) {
    if (m_preview && m_preview->markers == markers)
        return true;
    try {
        m_preview = m_study->evaluate(m_study->withMarkers(plan(), markers));
    } catch (const Error& error) {
        emit refused(tr("Not there: %1").arg(qt(error.what())));
        return false;
    }
    emit planChanged();
    return true;
}

void Document::commitPreview(const QString& act) {
    if (m_preview && m_preview->markers != m_committed.markers)
        m_undoStack.push(new ChangePlan(*this, act, *std::exchange(m_preview, std::nullopt)));
    else
        cancelPreview();
}

void Document::cancelPreview() {
    if (m_preview)
        adopt(m_committed);
}

void Document::setMachine(Machine machine) {
    const Machine previous = m_study->machine();
    try {
        m_study->setMachine(std::move(machine));
        adopt(m_study->evaluate(plan()));
    } catch (const Error& error) {
        m_study->setMachine(previous);
        emit refused(qt(error.what()));
    }
}

void Document::adopt(Evaluation evaluation) {
    // Another loss or precision has other nodes, so positions from before may be past the end.
    const bool keepsNodes = evaluation.graph().nodes.size() == m_committed.graph().nodes.size();
    m_committed = std::move(evaluation);
    m_preview.reset();
    const bool isGone =
        (m_selection.kind == Selection::Kind::Cut && !m_committed.markers.hasCut(m_selection.nodes.begin)) ||
        (m_selection.kind == Selection::Kind::Region && !m_committed.markers.hasRegion(m_selection.nodes)) ||
        (m_selection.kind == Selection::Kind::Offload && !m_committed.markers.hasOffload(m_selection.nodes));
    if (isGone || !keepsNodes)
        select({});
    emit planChanged();
}

void Document::select(const Selection& selection) {
    if (std::exchange(m_selection, selection) != selection)
        emit selectionChanged();
}

QString Document::title() const {
    const Sample* sample = findSample(plan().model);
    const QString model = sample                       ? qt(sample->title)
                          : isNamedModel(plan().model) ? qt(plan().model)
                                                       : QFileInfo(qt(plan().model)).fileName();
    return m_planFile.isEmpty() ? model
                                : QStringLiteral("%1 (%2)").arg(QFileInfo(m_planFile).fileName(), model);
}

bool Document::save(const QString& file) {
    try {
        savePlan(plan(), file.toStdString());
    } catch (const std::exception& error) {
        emit refused(qt(error.what()));
        return false;
    }
    m_planFile = QFileInfo(file).absoluteFilePath();
    m_undoStack.setClean();
    emit fileChanged();
    return true;
}

} // namespace seamline
