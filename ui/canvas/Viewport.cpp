#include "ui/canvas/Viewport.h"

#include <ranges>

namespace seamline {
namespace {

using enum Hit::Kind;

constexpr double reach = 7;

Hit hitBrackets(const Viewport& viewport, const Markers& markers, QPointF point) {
    Hit best;
    double nearest = reach;
    for (const NodeRange region : markers.regions) {
        if (const QRectF rough = viewport.bracket(region, 0);
            point.y() < rough.top() - reach || point.y() > rough.bottom() + reach)
            continue;
        const QRectF bracket = viewport.bracket(region, markers.depthOf(region));
        if (std::abs(point.x() - bracket.left()) > reach)
            continue;
        for (const auto& [kind, y] :
             {std::pair(BracketTop, bracket.top()), {BracketBottom, bracket.bottom()}}) {
            if (std::abs(point.y() - y) <= nearest) {
                nearest = std::abs(point.y() - y);
                best = {kind, region};
            }
        }
        if (best.kind == Nothing || best.kind == Bracket)
            best = {Bracket, region};
    }
    return best;
}

} // namespace

Hit hitTest(const Viewport& viewport, const Markers& markers, QPointF point) {
    const Scene& scene = viewport.scene;
    if (const Hit bracket = hitBrackets(viewport, markers, point); bracket.kind != Nothing)
        return bracket;
    for (const NodeId cut : markers.cuts | std::views::reverse) {
        if (std::abs(point.y() - viewport.cutY(cut)) > 10)
            continue;
        const QRectF pill = viewport.pill(cut);
        if (pill.contains(point))
            return {point.x() > pill.right() - 20 ? CutCloser : Cut, {cut, cut}};
        if (std::abs(point.y() - viewport.cutY(cut)) <= 4)
            return {Cut, {cut, cut}};
    }

    for (const NodeRange range : markers.offloads)
        if (viewport.offloadBar(range).adjusted(0, 0, reach, 0).contains(point))
            return {Offload, range};

    const double y = viewport.toScene(point.y());
    if (point.x() < Viewport::gutterWidth) {
        const int stop = scene.cutStopNear(y);
        if (stop != none && !markers.hasCut(scene.cutStops[stop]) &&
            viewport.pill(scene.cutStops[stop]).contains(point))
            return {NewCut, {scene.cutStops[stop], scene.cutStops[stop]}};
        const Scene::Row& row = scene.leafNear(y);
        if (std::abs(y - row.rect.center().y()) > Scene::rowHeight)
            return {};
        for (const NodeRange region : markers.regions | std::views::reverse)
            if (region.contains(row.member.nodes))
                return {Bracket, region};
        return {NewBracket, row.member.nodes};
    }

    const Scene::Row& row = scene.rows[scene.rowAt(y)];
    const bool isBeside =
        point.x() >= viewport.columnsLeft() && y >= row.rect.top() && y <= row.rect.bottom();
    return isBeside || row.rect.contains(viewport.toScene(point))
               ? Hit{Row, row.member.nodes, row.member.call}
               : Hit{};
}

} // namespace seamline
