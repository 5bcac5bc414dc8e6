#pragma once

#include "ui/panels/ModuleTreeModel.h"

#include <QTreeView>

namespace seamline {

/// The modules, each with its device's colour and a bar of its FLOPs.
class ModuleTree : public QTreeView {
    Q_OBJECT

public:
    explicit ModuleTree(Document& document);

private:
    void followSelection();

    Document& m_document;
    ModuleTreeModel m_model;
    bool m_isFollowing = false;
};

} // namespace seamline
