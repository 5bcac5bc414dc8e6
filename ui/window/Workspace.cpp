#include "ui/window/Workspace.h"

#include "ui/canvas/GraphGestures.h"
#include "ui/canvas/OverviewStrip.h"
#include "ui/document/ScheduleFiles.h"
#include "ui/panels/ExplorePanel.h"
#include "ui/panels/Inspector.h"
#include "ui/panels/MemoryPanel.h"
#include "ui/panels/ModuleTree.h"
#include "ui/panels/PlanControls.h"
#include "ui/panels/PlanSummary.h"
#include "ui/panels/RunPanel.h"
#include "ui/panels/ScheduleChart.h"
#include "ui/panels/VerdictBox.h"
#include "ui/support/Theme.h"

#include <QListWidget>
#include <QMenu>
#include <QPushButton>
#include <QScrollArea>
#include <QSplitter>
#include <QTabWidget>
#include <QVBoxLayout>

namespace seamline {
namespace {

QSplitter* splitter(Qt::Orientation orientation, const QList<QWidget*>& widgets, const QList<int>& sizes,
                    int stretching) {
    auto* result = new QSplitter(orientation);
    result->setHandleWidth(1);
    for (QWidget* widget : widgets)
        result->addWidget(widget);
    result->setStretchFactor(stretching, 1);
    result->setCollapsible(stretching, false);
    result->setSizes(sizes);
    return result;
}

QAction* makeAction(QObject* owner, const QString& text, const QKeySequence& key,
                    const std::function<void(bool)>& act) {
    auto* action = new QAction(text, owner);
    action->setShortcut(key);
    QObject::connect(action, &QAction::triggered, owner, act);
    return action;
}

QAction* separator(QObject* owner) {
    auto* action = new QAction(owner);
    action->setSeparator(true);
    return action;
}

QStringList problemsOf(Document& document) {
    QStringList problems;
    for (const std::string& notice : document.evaluation().notices)
        problems << qt(notice);
    if (document.study().guessesLoss() && document.plan().loss == Loss::Mse && !document.plan().isInference)
        problems << Workspace::tr(
            "The model's first output is no loss, so the plan uses mse. Choose another with the "
            "button after Micro-batches.");
    return problems;
}

} // namespace

Workspace::Workspace(Opened opened)
    : m_document(std::move(opened)), m_runs(m_document), m_markerActions(m_document),
      m_hardware(m_document, m_runs, this), m_searches(m_document), m_graph(new GraphView(m_document)),
      m_tree(new ModuleTree(m_document)) {
    new GraphGestures(*m_graph, m_document, m_markerActions.toggles());
    auto* strip = new OverviewStrip(m_document);
    connect(strip, &OverviewStrip::memberClicked, this, &Workspace::choose);
    connect(m_tree, &ModuleTree::memberChosen, this, &Workspace::choose);

    QSplitter* upper = splitter(Qt::Horizontal, {m_tree, m_graph}, {220, 700}, 1);
    QSplitter* left = splitter(Qt::Vertical, {upper, buildTabs()}, {300, 210}, 0);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->setSpacing(0);
    layout->addWidget(buildToolbar());
    layout->addWidget(strip);
    layout->addWidget(splitter(Qt::Horizontal, {left, buildSidebar()}, {900, 320}, 0), 1);
    setFocusProxy(m_graph);
}

// The views refer to the document, so they must go before it does.
Workspace::~Workspace() {
    qDeleteAll(findChildren<QWidget*>(Qt::FindDirectChildrenOnly));
}

QWidget* Workspace::buildToolbar() {
    auto* button = new QPushButton;
    button->setObjectName("run");
    button->setProperty("role", "primary");
    button->setMinimumWidth(92);
    m_run.setShortcut(Qt::CTRL | Qt::Key_R);
    const auto follow = [this, button] {
        m_run.setText(m_runs.isRunning() ? tr("Cancel") : tr("Run"));
        button->setText(m_run.text());
    };
    connect(&m_run, &QAction::triggered, this,
            [this] { m_runs.isRunning() ? m_runs.cancel() : m_runs.start(); });
    connect(button, &QPushButton::clicked, &m_run, &QAction::trigger);
    connect(&m_runs, &RunController::started, button, follow);
    connect(&m_runs, &RunController::ended, button, follow);
    follow();

    auto* measure = new QPushButton(m_hardware.measure.text());
    measure->setToolTip(m_hardware.measure.toolTip());
    connect(measure, &QPushButton::clicked, &m_hardware.measure, &QAction::trigger);
    connect(&m_hardware.measure, &QAction::enabledChanged, measure, &QWidget::setEnabled);

    auto* search = new QPushButton(m_searches.autoPlan.text());
    search->setObjectName("auto");
    search->setToolTip(m_searches.autoPlan.toolTip());
    search->setContextMenuPolicy(Qt::ActionsContextMenu);
    search->addActions(m_searches.settings());
    connect(search, &QPushButton::clicked, &m_searches.autoPlan, &QAction::trigger);
    connect(&m_searches.autoPlan, &QAction::changed, search,
            [this, search] { search->setText(m_searches.autoPlan.text()); });

    auto* toolbar = new QWidget;
    auto* layout = new QHBoxLayout(toolbar);
    layout->setContentsMargins(14, 4, 14, 8);
    layout->addWidget(new PlanControls(m_document));
    layout->addStretch();
    layout->addWidget(search);
    layout->addWidget(measure);
    layout->addWidget(button);
    return toolbar;
}

QWidget* Workspace::buildTabs() {
    auto* tabs = new QTabWidget;
    tabs->setAttribute(Qt::WA_StyledBackground);
    auto* problems = new QListWidget;
    problems->setWordWrap(true);
    problems->setSpacing(4);
    tabs->addTab(new ScheduleChart(m_document), tr("Schedule"));
    auto* memory = new MemoryPanel(m_document);
    connect(memory, &MemoryPanel::memberChosen, this, &Workspace::choose);
    tabs->addTab(memory, tr("Memory"));
    tabs->addTab(new ExplorePanel(m_document, m_searches), tr("Explore"));
    const int runTab = tabs->addTab(new RunPanel(m_document, m_runs), tr("Run"));
    const int problemsTab = tabs->addTab(problems, {});

    const auto list = [this, tabs, problems, problemsTab] {
        const QStringList texts = problemsOf(m_document);
        problems->clear();
        problems->addItems(texts);
        tabs->setTabText(problemsTab,
                         texts.isEmpty() ? tr("Problems") : tr("Problems (%1)").arg(texts.size()));
    };
    connect(&m_document, &Document::planChanged, tabs, list);
    connect(&m_runs, &RunController::started, tabs, [tabs, runTab] { tabs->setCurrentIndex(runTab); });
    connect(&m_hardware, &HardwareActions::done, tabs, [this, tabs, runTab](const QString& message) {
        emit m_runs.noticed(message);
        tabs->setCurrentIndex(runTab);
    });
    list();
    return tabs;
}

QWidget* Workspace::buildSidebar() {
    auto* panel = new QFrame;
    panel->setProperty("role", "panel");
    auto* rule = new QWidget;
    rule->setFixedHeight(1);
    rule->setStyleSheet("background: " + Theme::current().line.name());
    auto* layout = new QVBoxLayout(panel);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->setSpacing(0);
    layout->addWidget(new PlanSummary(m_document, m_runs));
    layout->addWidget(new VerdictBox(m_document));
    layout->addWidget(rule);
    layout->addWidget(new Inspector(m_document, m_markerActions), 1);

    auto* scroller = new QScrollArea;
    scroller->setWidget(panel);
    scroller->setWidgetResizable(true);
    scroller->setMinimumWidth(310);
    scroller->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    return scroller;
}

void Workspace::choose(const CallMember& member) {
    m_document.select(Selection::of(member));
    m_graph->reveal(member);
}

QList<QAction*> Workspace::editActions() {
    QAction* undo = m_document.undoStack().createUndoAction(this);
    QAction* redo = m_document.undoStack().createRedoAction(this);
    undo->setShortcuts(QKeySequence::Undo);
    redo->setShortcuts({Qt::CTRL | Qt::SHIFT | Qt::Key_Z, Qt::CTRL | Qt::Key_Y});
    return {undo, redo, separator(this),
            makeAction(this, tr("Find"), QKeySequence::Find, [this](bool) { m_tree->focusSearch(); })};
}

QList<QAction*> Workspace::viewActions() {
    constexpr double zoomStep = 1.25;
    QAction* zoomIn = makeAction(this, tr("Zoom in"), {}, [this](bool) { m_graph->zoomBy(zoomStep); });
    zoomIn->setShortcuts({QKeySequence::ZoomIn, Qt::CTRL | Qt::Key_Equal});
    QAction* shapes = makeAction(this, tr("Show views and size nodes"), {},
                                 [this](bool on) { m_graph->setShowsShapeNodes(on); });
    shapes->setCheckable(true);
    return {
        zoomIn,
        makeAction(this, tr("Zoom out"), QKeySequence::ZoomOut,
                   [this](bool) { m_graph->zoomBy(1 / zoomStep); }),
        makeAction(this, tr("Actual size"), Qt::CTRL | Qt::Key_0, [this](bool) { m_graph->resetZoom(); }),
        makeAction(this, tr("Fit whole graph"), Qt::CTRL | Qt::Key_9, [this](bool) { m_graph->zoomToFit(); }),
        separator(this),
        makeAction(this, tr("Expand all"), Qt::CTRL | Qt::Key_E, [this](bool) { m_graph->expandAll(); }),
        makeAction(this, tr("Fold to blocks"), Qt::CTRL | Qt::SHIFT | Qt::Key_E,
                   [this](bool) { m_graph->foldToOutline(); }),
        shapes};
}

QList<QAction*> Workspace::runActions() {
    return {&m_run,
            separator(this),
            &m_hardware.measure,
            &m_hardware.measureAgain,
            &m_hardware.useMeasurements,
            separator(this),
            &m_hardware.add,
            &m_hardware.save};
}

QList<QAction*> Workspace::planActions() {
    auto* balance = new QMenu(tr("Balance cuts by"), this);
    for (size_t index = 0; index < balanceNames().size(); ++index)
        balance->addAction(qt(balanceNames()[index]), this, [this, index] {
            m_document.change(tr("Balance cuts"), [&](const Plan& plan) {
                return m_document.study().balanced(plan, static_cast<Balance>(index), count(plan.cuts) + 1);
            });
        });
    const auto removeAll = [this](const QString& act, std::vector<NodeRange> Markers::* field) {
        return makeAction(this, act, {}, [=, this](bool) {
            Markers markers = m_document.evaluation().markers;
            (markers.*field).clear();
            m_document.changeMarkers(act, markers);
        });
    };
    auto* settings = new QMenu(tr("Auto plan settings"), this);
    settings->addActions(m_searches.settings());
    return QList{&m_searches.autoPlan, settings->menuAction(), &m_searches.fit, &m_searches.squareRoot,
                 separator(this)} +
           m_markerActions.toggles() +
           QList{
               &m_markerActions.remove,
               separator(this),
               balance->menuAction(),
               removeAll(tr("Remove all checkpoints"), &Markers::regions),
               removeAll(tr("Remove all offloads"), &Markers::offloads),
               separator(this),
               makeAction(this, tr("Load schedule…"), {}, [this](bool) { loadSchedule(m_document, this); }),
               makeAction(this, tr("Save schedule…"), {}, [this](bool) { saveSchedule(m_document, this); })};
}

} // namespace seamline
