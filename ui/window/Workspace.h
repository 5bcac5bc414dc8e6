#pragma once

#include "ui/document/HardwareActions.h"
#include "ui/document/MarkerActions.h"
#include "ui/document/RunController.h"
#include "ui/document/Searches.h"

#include <QWidget>

namespace seamline {

class GraphView;
class ModuleTree;

/// All the views of one document, and the actions that need one. Opening another file replaces it whole.
class Workspace : public QWidget {
    Q_OBJECT

public:
    explicit Workspace(Opened opened);
    ~Workspace() override;

    Document& document() { return m_document; }
    RunController& runs() { return m_runs; }
    Searches& searches() { return m_searches; }
    HardwareActions& hardware() { return m_hardware; }
    GraphView& graphView() { return *m_graph; }

    QList<QAction*> editActions();
    QList<QAction*> viewActions();
    QList<QAction*> planActions();
    QList<QAction*> runActions();

private:
    QWidget* buildToolbar();
    QWidget* buildTabs();
    QWidget* buildSidebar();
    void choose(const CallMember& member);

    Document m_document;
    RunController m_runs;
    MarkerActions m_markerActions;
    HardwareActions m_hardware;
    Searches m_searches;
    QAction m_run;
    GraphView* m_graph;
    ModuleTree* m_tree;
};

} // namespace seamline
