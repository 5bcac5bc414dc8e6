#include "ui/panels/ExplorePanel.h"

#include "core/base/Units.h"
#include "core/rewrite/BindSizes.h"
#include "ui/panels/TradeOffChart.h"
#include "ui/support/Theme.h"

#include <QBoxLayout>
#include <QLabel>
#include <QPushButton>

namespace seamline {

ExplorePanel::ExplorePanel(Document& document, Searches& searches)
    : m_document(document), m_searches(searches), m_chart(new TradeOffChart), m_text(plainLabel()),
      m_use(new QPushButton(tr("Use this plan"))), m_current(document.plan()) {
    auto* questions = new QVBoxLayout;
    const auto add = [&](const QString& text, const char* name,
                         const std::function<void(const QString&)>& act) {
        auto* button = new QPushButton(text);
        button->setObjectName(name);
        connect(button, &QPushButton::clicked, this, [text, act] { act(text); });
        questions->addWidget(button);
    };
    add(tr("Step time against memory"), "curve", [this](const QString& act) { findCurve(act); });
    add(tr("Fewest devices that fit"), "fewest", [this](const QString& act) { ask(act, &onFewestDevices); });
    add(tr("Largest batch that fits"), "largest",
        [this](const QString& act) { ask(act, &withLargestBatch); });
    questions->addStretch();

    m_text->setObjectName("answer");
    m_text->setWordWrap(true);
    m_text->setAlignment(Qt::AlignTop);
    m_use->setObjectName("use");
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins(14, 10, 14, 6);
    layout->setSpacing(16);
    layout->addLayout(questions);
    layout->addWidget(m_chart, 1);
    layout->addWidget(m_text, 1);
    layout->addWidget(m_use, 0, Qt::AlignTop);

    const auto reset = [this] {
        answer(tr("Each answer is an Auto plan, so it keeps what you have pinned."));
    };
    connect(m_use, &QPushButton::clicked, this,
            [this] { use(tr("Use the plan that was found"), m_offered.value()); });
    connect(m_chart, &TradeOffChart::chosen, this,
            [this](int index) { use(tr("Use a plan of the curve"), m_chart->curve()[index].found.plan); });
    connect(&document, &Document::planChanged, this, [this, reset] {
        if (m_current != m_document.plan()) {
            m_current = m_document.plan();
            reset();
        }
    });
    reset();
}

void ExplorePanel::answer(const QString& text, std::optional<Plan> plan) {
    m_offered = std::move(plan);
    m_text->setText(text);
    m_text->setVisible(!text.isEmpty());
    m_chart->setVisible(text.isEmpty());
    m_use->setVisible(m_offered.has_value());
}

void ExplorePanel::use(const QString& act, const Plan& plan) {
    m_current = plan;
    m_document.change(act, [this](const Plan&) { return m_current; });
}

void ExplorePanel::findCurve(const QString& act) {
    m_searches.start(act, [this](Planner& planner, const Plan& plan) {
        return [this, curve = timeAgainstMemory(planner, plan)] {
            m_chart->setCurve(curve);
            answer({});
        };
    });
}

void ExplorePanel::ask(const QString& act, Question question) {
    m_searches.start(act, [this, act, question](Planner& planner, const Plan& plan) -> std::function<void()> {
        const std::optional<Found> found = question(planner, plan);
        if (!found)
            return [this, act] { answer(tr("%1: none does.").arg(act)); };
        const Evaluation evaluation = planner.study().evaluate(found->plan);
        const QString text = tr("%1: %2 with micro-batches of %3.\n%4 a step and %5 samples/s, with %6.")
                                 .arg(act, qt(formatDevices(found->plan.devices)))
                                 .arg(samplesPerMicrobatch(evaluation.graph()))
                                 .arg(qt(formatSeconds(found->score.seconds)))
                                 .arg(evaluation.samplesPerSecond(), 0, 'f', 1)
                                 .arg(qt(outlineOf(found->plan)));
        return [this, text, found] { answer(text, found->plan); };
    });
}

} // namespace seamline
