#pragma once

#include "ui/document/Searches.h"
#include "ui/panels/LazyPanel.h"

class QLabel;
class QPushButton;

namespace seamline {

class LineChart;

/// Asks what other sizes, memory or devices would give, and offers each answer as a plan.
class ExplorePanel : public LazyPanel {
    Q_OBJECT

public:
    ExplorePanel(Document& document, Searches& searches);

    /// One for each point of the charts, or the one that an answer in words offers.
    const std::vector<Plan>& offered() const { return m_offered; }

private:
    using Question = std::optional<Found> (*)(Planner&, const Plan&);

    void refresh() override;
    void ask(const QString& act, Question question);
    void findCurve(const QString& act);
    void findSweep(const QString& act, const std::string& name);
    /// Shows the text, or else so many charts.
    void answer(const QString& text, std::vector<Plan> plans = {}, int charts = 0);
    void use(int index);

    Document& m_document;
    Searches& m_searches;
    std::array<LineChart*, 2> m_charts;
    QLabel* m_text;
    QPushButton* m_use;
    std::vector<Plan> m_offered;
    std::optional<Plan> m_current; ///< The answers hold until the plan is changed from elsewhere.
};

} // namespace seamline
