#pragma once

#include "core/graph/CallTree.h"
#include "ui/document/OpenRequest.h"

#include <QUndoStack>

namespace seamline {

/// What all views highlight and the inspector describes.
struct Selection {
    enum class Kind : uint8_t { Nothing, Member, Cut, Region, Offload };

    Kind kind = Kind::Nothing;
    NodeRange nodes;    ///< A cut is before `nodes.begin`.
    CallId call = none; ///< Set for a member that is a module.

    static Selection of(const CallMember& member) { return {Kind::Member, member.nodes, member.call}; }
    static Selection cut(NodeId position) { return {Kind::Cut, {position, position}}; }
    static Selection region(NodeRange nodes) { return {Kind::Region, nodes}; }
    static Selection offload(NodeRange nodes) { return {Kind::Offload, nodes}; }

    bool operator==(const Selection&) const = default;
};

/// The open model and plan, with its history. The plan is always valid: an impossible edit is refused.
class Document : public QObject {
    Q_OBJECT

public:
    explicit Document(Opened opened);

    Study& study() { return *m_study; }
    QUndoStack& undoStack() { return m_undoStack; }

    /// What views show: the plan, or its preview during a drag. A reference lasts until planChanged().
    const Evaluation& evaluation() const { return m_preview ? *m_preview : m_committed; }
    /// The plan as it was when the drag began.
    const Evaluation& committed() const { return m_committed; }
    const Plan& plan() const { return m_committed.plan; }
    bool isPreviewing() const { return m_preview.has_value(); }

    /// Makes one undo step of the plan that `edit` returns. If that or the plan is refused, emits refused().
    bool change(const QString& act, const std::function<Plan(Plan)>& edit);
    bool changeMarkers(const QString& act, const Markers& markers);

    /// Traces the model again at these sizes, and keeps the plan.
    OpenRequest traceAt(const SymbolValues& dims) const;

    /// Shows these markers without making them the plan. Returns false if they are impossible.
    bool preview(const Markers& markers);
    void commitPreview(const QString& act);
    void cancelPreview();

    /// Estimates the plan again with what is now known of the hardware. It is no step of the history.
    void setMachine(Machine machine);

    const Selection& selection() const { return m_selection; }
    void select(const Selection& selection);

    const QString& planFile() const { return m_planFile; }
    /// "plan.json (model.pt2)", or only the model before the plan is saved.
    QString title() const;
    bool isModified() const { return !m_undoStack.isClean(); }
    bool save(const QString& file);

signals:
    void planChanged();
    void selectionChanged();
    void fileChanged();
    void refused(const QString& message);
    /// Comes instead of refused() for sizes that `request` would trace the model at.
    void traceOffered(const QString& message, const seamline::OpenRequest& request);

private:
    class ChangePlan;

    void adopt(Evaluation evaluation);

    std::shared_ptr<Study> m_study;
    Evaluation m_committed;
    std::optional<Evaluation> m_preview;
    Selection m_selection;
    QString m_planFile;
    QUndoStack m_undoStack;
};

} // namespace seamline
