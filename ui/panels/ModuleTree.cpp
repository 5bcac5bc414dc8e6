#include "ui/panels/ModuleTree.h"

#include "core/graph/Outline.h"
#include "ui/support/Theme.h"

#include <QScopedValueRollback>
#include <QStyledItemDelegate>
#include <QVBoxLayout>

namespace seamline {
namespace {

/// Adds the device's colour and a bar of FLOPs to each row.
class RowDelegate : public QStyledItemDelegate {
public:
    using QStyledItemDelegate::QStyledItemDelegate;

    void paint(QPainter* painter, const QStyleOptionViewItem& option,
               const QModelIndex& index) const override {
        const Theme& theme = Theme::current();
        const QRectF row = option.rect;
        if (option.state.testFlag(QStyle::State_Selected))
            painter->fillRect(option.rect, option.palette.highlight());
        painter->save();
        painter->setRenderHint(QPainter::Antialiasing);
        drawLabel(*painter, row.adjusted(9, 0, -48, 0), index.data().toString(), theme.ink, option.font);
        if (const QVariant device = index.data(ModuleTreeModel::DeviceRole); device.isValid())
            fillRounded(*painter, {row.left() + 1, row.top() + 5, 3, row.height() - 10},
                        Theme::device(device.toInt()), 1.5);
        QRectF bar(row.right() - 44, row.center().y() - 3, 38, 6);
        fillRounded(*painter, bar, theme.tint(theme.edge, 0.14F), 3);
        bar.setWidth(bar.width() * index.data(ModuleTreeModel::ShareRole).toDouble());
        fillRounded(*painter, bar, theme.gradients, 3);
        painter->restore();
    }

    QSize sizeHint(const QStyleOptionViewItem& /*option*/, const QModelIndex& /*index*/) const override {
        return {120, 25};
    }
};

} // namespace

ModuleTree::ModuleTree(Document& document) : m_document(document), m_model(document) {
    setProperty("role", "panel");
    m_search.setPlaceholderText(tr("Search nodes and modules"));
    m_search.setClearButtonEnabled(true);
    m_search.setMinimumHeight(28);
    m_tree.setModel(&m_model);
    m_tree.setItemDelegate(new RowDelegate(&m_tree));
    m_tree.setHeaderHidden(true);
    m_tree.setUniformRowHeights(true);
    m_tree.setIndentation(14);
    m_tree.setAccessibleName(tr("Modules"));
    const std::vector<bool> open = outlineOpenCalls(document.evaluation().graph());
    for (CallId call = 1; call < count(open); ++call)
        m_tree.setExpanded(m_model.indexOf(call), open[call]);

    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(8, 8, 6, 0);
    layout->addWidget(&m_search);
    layout->addWidget(&m_tree);

    connect(&m_search, &QLineEdit::returnPressed, this, &ModuleTree::findNext);
    connect(&document, &Document::planChanged, m_tree.viewport(), qOverload<>(&QWidget::update));
    connect(&document, &Document::selectionChanged, this, &ModuleTree::followSelection);
    connect(m_tree.selectionModel(), &QItemSelectionModel::selectionChanged, this,
            [this](const QItemSelection& chosen) {
                if (!m_isFollowing && !chosen.isEmpty())
                    emit memberChosen(m_model.memberAt(chosen.indexes().front()));
            });
}

void ModuleTree::focusSearch() {
    m_search.setFocus();
    m_search.selectAll();
}

void ModuleTree::followSelection() {
    const QScopedValueRollback following(m_isFollowing, true);
    if (const QModelIndex index = m_model.indexOf(m_document.selection().call); index.isValid())
        m_tree.setCurrentIndex(index);
    else
        m_tree.clearSelection();
}

void ModuleTree::findNext() {
    const Graph& graph = m_document.evaluation().graph();
    const Selection& selection = m_document.selection();
    const int calls = count(graph.calls);
    const int total = calls + count(graph.nodes);
    const int current = selection.kind != Selection::Kind::Member ? 0
                        : selection.call != none                  ? selection.call
                                                                  : calls + selection.nodes.begin;
    const auto matches = [&](const std::string& text) {
        return qt(text).contains(m_search.text().trimmed(), Qt::CaseInsensitive);
    };
    for (int step = 1; step <= total; ++step) {
        const int at = (current + step) % total;
        const NodeId node = at - calls;
        if (node < 0 ? at > 0 && (matches(graph.calls[at].path) || matches(graph.calls[at].className))
                     : matches("%" + graph.nodes[node].name) || matches(graph.nodes[node].op)) {
            emit memberChosen(node < 0 ? CallMember{at, graph.calls[at].nodes}
                                       : CallMember{none, {node, node + 1}});
            return;
        }
    }
    emit m_document.refused(tr("No module or node matches '%1'.").arg(m_search.text()));
}

} // namespace seamline
