// Graphviz places a module's members side by side and routes the short edges between them. Heights are
// ours, since an open member is as tall as its contents. Long edges, which make `dot` slow, run in lanes to
// the right: one for all the edges from a row.

#include "ui/layout/RowLayout.h"
#include "ui/layout/Scene.h"
#include "ui/layout/Scope.h"

#include <algorithm>

namespace seamline {
namespace {

constexpr double moduleWidth = 330;
constexpr double nodeWidth = 280;
constexpr double padding = 14;
constexpr double laneGap = 9;
constexpr double portInset = 22;
constexpr int longestRoutedEdge = 7;
constexpr int mostRoutedEdges = 3;
constexpr int mostRowsPerSection = 200;

/// One row of a scope: a closed member, an open one with its contents, or the point of entry or exit.
struct Item {
    QSizeF size;
    std::vector<Scene::Row> rows;
    std::vector<Scene::Edge> edges;
    double entryX = 0;
    double exitX = 0;
    QPointF origin; ///< Within the scope around it.

    bool isCard() const { return rows.size() == 1; }
    QRectF rect() const { return {origin, size}; }

    /// Where an edge towards `x` attaches. A card has room along its side; the rest have one point.
    double port(double x, double own) const {
        return isCard() ? std::clamp(x, rect().left() + portInset, rect().right() - portInset)
                        : origin.x() + own;
    }
};

void curveTo(QPainterPath& path, QPointF end) {
    const QPointF start = path.currentPosition();
    const double middle = (start.y() + end.y()) / 2;
    path.cubicTo({start.x(), middle}, {end.x(), middle}, end);
}

/// An edge that stays on one side of the rows that it passes reads best as one straight line.
std::vector<double> straightened(const RowLayout& layout, int from, std::vector<double> passes) {
    int onTheLeft = 0;
    for (int index = 0; index < count(passes); ++index)
        onTheLeft += passes[index] < layout.centres[from + 1 + index] ? 1 : 0;
    if (!passes.empty() && (onTheLeft == 0 || onTheLeft == count(passes)))
        passes.assign(passes.size(), onTheLeft == 0 ? std::ranges::max(passes) : std::ranges::min(passes));
    return passes;
}

class ScopeArranger {
public:
    ScopeArranger(const Scope& scope, std::vector<Item> items) : m_scope(scope), m_items(std::move(items)) {}

    Item arrange(bool hasHeader) {
        placeRows(hasHeader);
        for (int first = 0; first < count(m_items); first += mostRowsPerSection)
            placeSection(first, std::min(first + mostRowsPerSection, count(m_items)));
        for (const Item& item : m_items)
            widen(item.rect().left(), item.rect().right());
        for (const auto& [edge, passes] : m_passes)
            for (const double x : passes)
                widen(x, x);

        const double firstLane = m_right + padding;
        for (const auto& [from, to] : m_scope.edges) {
            if (m_passes.contains({from, to}) || to == from + 1)
                route(from, to, m_passes[{from, to}]);
            else
                routeInLane(from, to, firstLane + laneGap * laneFor(from));
        }
        return gather();
    }

private:
    void placeRows(bool hasHeader) {
        double y = 0;
        for (Item& item : m_items) {
            item.origin.setY(y);
            y += item.size.height() + Scene::rowGap;
            if (&item == &m_items.front() && hasHeader)
                y += Scene::headerHeight - Scene::rowGap / 4;
        }
        m_items.back().origin.ry() -= Scene::rowGap / 4;
    }

    void placeSection(int first, int end) {
        RowGraph graph;
        for (int row = first; row < end; ++row)
            graph.widths.push_back(std::max(m_items[row].size.width(), 2.0));
        for (const auto& [from, to] : m_scope.edges)
            if (from >= first && to < end && (to == from + 1 || isNear(from, end)))
                graph.edges.emplace_back(from - first, to - first);
        const RowLayout layout = layOutRows(graph);

        const double shift =
            (first == 0 ? 0 : m_items[first - 1].rect().center().x()) - layout.centres.front();
        for (int row = first; row < end; ++row)
            m_items[row].origin.setX(layout.centres[row - first] + shift - m_items[row].size.width() / 2);
        for (size_t i = 0; i < graph.edges.size(); ++i) {
            std::vector<double>& passes =
                m_passes[{graph.edges[i].first + first, graph.edges[i].second + first}];
            for (const double x : straightened(layout, graph.edges[i].first, layout.passes[i]))
                passes.push_back(x + shift);
        }
    }

    int lastTarget(int from) const {
        return std::ranges::lower_bound(m_scope.edges, std::pair(from + 1, 0))[-1].second;
    }

    /// A row that needs a lane for one edge uses it for all, but that to the next row.
    bool isNear(int from, int sectionEnd) const {
        const auto first = std::ranges::lower_bound(m_scope.edges, std::pair(from, 0));
        const auto end = std::ranges::lower_bound(m_scope.edges, std::pair(from + 1, 0));
        return lastTarget(from) < sectionEnd && lastTarget(from) - from <= longestRoutedEdge &&
               end - first <= mostRoutedEdges;
    }

    void widen(double left, double right) {
        m_left = std::min(m_left, left);
        m_right = std::max(m_right, right);
    }

    void route(int from, int to, const std::vector<double>& passes) {
        const Item& source = m_items[from];
        const Item& target = m_items[to];
        const double between = !source.isCard() ? source.origin.x() + source.exitX
                               : !target.isCard()
                                   ? target.origin.x() + target.entryX
                                   : (source.rect().center().x() + target.rect().center().x()) / 2;
        QPainterPath path(
            {source.port(passes.empty() ? between : passes.front(), source.exitX), source.rect().bottom()});
        leaveHeader(path, from);
        for (int row = from + 1; row < to; ++row) {
            curveTo(path, {passes[row - from - 1], m_items[row].rect().top()});
            path.lineTo(passes[row - from - 1], m_items[row].rect().bottom());
        }
        curveTo(path,
                {target.port(passes.empty() ? between : passes.back(), target.entryX), target.rect().top()});
        m_edges.push_back({path, target.isCard()});
    }

    /// What comes into a module passes straight through its header.
    void leaveHeader(QPainterPath& path, int from) const {
        if (from == 0)
            path.lineTo(path.currentPosition().x(), m_items[1].rect().top() - Scene::rowGap);
    }

    int laneFor(int from) {
        if (from != m_laneSource) {
            m_laneSource = from;
            m_lane = static_cast<int>(std::ranges::find_if(m_laneEnds, [&](int end) { return end < from; }) -
                                      m_laneEnds.begin());
            m_laneEnds.resize(std::max(count(m_laneEnds), m_lane + 1));
            m_laneEnds[m_lane] = lastTarget(from);
        }
        return m_lane;
    }

    void routeInLane(int from, int to, double x) {
        constexpr double corner = 8;
        const Item& source = m_items[from];
        const Item& target = m_items[to];
        widen(x, x);
        QPainterPath path;
        if (m_trunk.first == from) {
            path.moveTo(x, m_trunk.second);
        } else if (source.isCard()) {
            const double y = source.rect().center().y() + corner;
            path.moveTo(source.rect().right(), y);
            path.lineTo(x - corner, y);
            path.quadTo({x, y}, {x, y + corner});
        } else {
            path.moveTo(source.origin.x() + source.exitX, source.rect().bottom());
            leaveHeader(path, from);
            curveTo(path, {x, m_items[from + 1].rect().top()});
        }
        if (target.rows.empty()) {
            path.lineTo(x, m_items[to - 1].rect().bottom());
            curveTo(path, target.origin);
        } else {
            const double y = target.rect().top() + Scene::headerHeight / 2;
            path.lineTo(x, y - corner);
            m_trunk = {from, y - corner};
            path.quadTo({x, y}, {x - corner, y});
            path.lineTo(target.rect().right(), y);
        }
        m_edges.push_back({path, !target.rows.empty()});
    }

    /// Moves everything into the coordinates of the scope's own frame.
    Item gather() {
        const QPointF shift(padding - m_left, 0);
        Item result{.size = {m_right - m_left + 2 * padding, m_items.back().origin.y()},
                    .entryX = m_items.front().origin.x() + shift.x(),
                    .exitX = m_items.back().origin.x() + shift.x()};
        for (const Scene::Edge& edge : m_edges)
            result.edges.push_back({edge.path.translated(shift), edge.hasArrow});
        for (const Item& item : m_items) {
            for (const Scene::Row& row : item.rows)
                result.rows.push_back({row.member, row.rect.translated(item.origin + shift),
                                       row.box.translated(item.origin + shift)});
            for (const Scene::Edge& edge : item.edges)
                result.edges.push_back({edge.path.translated(item.origin + shift), edge.hasArrow});
        }
        return result;
    }

    const Scope& m_scope;
    std::vector<Item> m_items;
    std::map<std::pair<int, int>, std::vector<double>> m_passes;
    std::vector<Scene::Edge> m_edges;
    std::vector<int> m_laneEnds; ///< By lane: the last row that it reaches.
    int m_laneSource = none;
    int m_lane = 0;
    std::pair<int, double> m_trunk = {none, 0}; ///< The row whose lane was drawn last, and how far down.
    double m_left = 0;
    double m_right = 0;
};

Item layOut(const Graph& graph, CallId call, const std::vector<bool>& openCalls, bool showsShapeNodes) {
    const Scope scope = scopeOf(graph, call, showsShapeNodes);
    const Item point{.size = {0, 0}};
    std::vector<Item> items = {point};
    for (const CallMember& member : scope.members) {
        const QSizeF size(member.call == none ? nodeWidth : moduleWidth, Scene::rowHeight);
        if (member.call != none && openCalls[member.call])
            items.push_back(layOut(graph, member.call, openCalls, showsShapeNodes));
        else
            items.push_back({.size = size, .rows = {{member, QRectF({}, size), {}}}});
    }
    items.push_back(point);

    Item item = ScopeArranger(scope, std::move(items)).arrange(call != 0);
    if (call != 0)
        item.rows.insert(item.rows.begin(), {{call, graph.calls[call].nodes},
                                             QRectF(0, 0, item.size.width(), Scene::headerHeight),
                                             QRectF({}, item.size)});
    return item;
}

} // namespace

Scene buildScene(std::shared_ptr<const Subject> subject, const std::vector<bool>& openCalls,
                 bool showsShapeNodes) {
    Item root = layOut(subject->graph(), 0, openCalls, showsShapeNodes);
    Scene scene{.subject = std::move(subject),
                .rows = std::move(root.rows),
                .edges = std::move(root.edges),
                .entry = {root.entryX, 0},
                .bounds = QRectF({}, root.size).adjusted(0, -Scene::rowHeight, 0, Scene::rowHeight)};
    // The first row of a module starts where the module does, as far as a cut is concerned.
    for (size_t index = 1; index < scene.rows.size(); ++index)
        if (!scene.rows[index - 1].isHeader())
            scene.cutStops.push_back(
                scene.subject->graph().withInserted(scene.rows[index].member.nodes.begin).begin);
    std::erase(scene.cutStops, 0);
    scene.cutStops.erase(std::ranges::unique(scene.cutStops).begin(), scene.cutStops.end());
    // Folded views can lie between a good place and its stop.
    const Graph& graph = scene.subject->graph();
    const GoodPlaces& places = scene.subject->goodPlaces();
    std::ranges::copy_if(scene.cutStops, std::back_inserter(scene.goodStops), [&](NodeId position) {
        while (places.grain(position) > Grain::Narrow && graph.nodes[position - 1].isView)
            --position;
        return places.grain(position) <= Grain::Narrow;
    });
    return scene;
}

} // namespace seamline
