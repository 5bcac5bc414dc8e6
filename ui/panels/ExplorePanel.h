#pragma once

#include "ui/document/Searches.h"

#include <QWidget>

class QLabel;
class QPushButton;

namespace seamline {

class TradeOffChart;

/// Asks what other memory, devices or batch would give, and offers each answer as a plan.
class ExplorePanel : public QWidget {
    Q_OBJECT

public:
    ExplorePanel(Document& document, Searches& searches);

private:
    using Question = std::optional<Found> (*)(Planner&, const Plan&);

    void ask(const QString& act, Question question);
    void findCurve(const QString& act);
    void answer(const QString& text, std::optional<Plan> plan = std::nullopt);
    void use(const QString& act, const Plan& plan);

    Document& m_document;
    Searches& m_searches;
    TradeOffChart* m_chart;
    QLabel* m_text;
    QPushButton* m_use;
    std::optional<Plan> m_offered;
    Plan m_current; ///< The answers hold until the plan is changed from elsewhere.
};

} // namespace seamline
