#pragma once

#include "core/study/Limits.h"
#include "ui/document/Document.h"
#include "ui/support/StoppableJob.h"

#include <QAction>

namespace seamline {

/// Auto plan and the other searches, one at a time and off the GUI thread. An edit of the plan cancels one.
class Searches : public QObject {
    Q_OBJECT

public:
    /// Runs on the search's thread, and returns what to do with the result on this one.
    using Search = std::function<std::function<void()>(Planner&, const Plan&)>;

    explicit Searches(Document& document);

    QAction autoPlan; ///< Cancels, while a search runs.
    QAction fit;
    QAction squareRoot;
    QAction keepSchedule;
    QAction keepBatch;
    QAction keepOrder;
    QAction mayOffload;

    QList<QAction*> settings() { return {&keepSchedule, &keepBatch, &keepOrder, &mayOffload}; }

    void start(const QString& act, Search search);
    void cancel();
    bool isRunning() const { return m_plan.has_value(); }

signals:
    void progressed(const QString& text);
    /// However it ended, and before its result takes effect.
    void ended();

private:
    /// Makes one undo step of the plan that `find` returns.
    void replacePlan(const QString& act, Plan (*find)(Planner&, const Plan&));
    void bindPin(QAction& action, const QString& text, bool PlanPins::* pin);
    void refresh();

    Document& m_document;
    std::optional<Plan> m_plan; ///< The one that the running search began with.
    StoppableJob m_job;
};

} // namespace seamline
