#include "ui/document/MarkerDrag.h"

namespace seamline {

void MarkerDrag::beginCut(NodeId position) {
    m_state = State::MovingCut;
    m_others = m_document.committed().markers;
    m_act = std::erase(m_others.cuts, position) > 0 ? Document::tr("Move cut") : Document::tr("Add cut");
    m_isPinned = std::erase(m_others.pins.cuts, position) > 0;
    const int stage = m_others.stageOf(position);
    m_limits = {stage == 0 ? 1 : m_others.cuts[stage - 1] + 1,
                stage == count(m_others.cuts) ? count(m_document.committed().graph().nodes)
                                              : m_others.cuts[stage]};
    moveCut({position}, 0);
}

void MarkerDrag::moveCut(const std::vector<NodeId>& stops, int index) {
    const auto first = std::ranges::lower_bound(stops, m_limits.begin) - stops.begin();
    const auto end = std::ranges::lower_bound(stops, m_limits.end) - stops.begin();
    if (first == end)
        return;
    const NodeId position = m_document.committed()
                                .graph()
                                .withInserted(stops[std::clamp<ptrdiff_t>(index, first, end - 1)])
                                .begin;
    Markers markers = m_others;
    markers.addCut(position);
    if (m_isPinned)
        markers.pins.cuts.push_back(position);
    show(markers, Selection::cut(position));
}

void MarkerDrag::beginRegion(NodeRange anchor, std::optional<NodeRange> replaced) {
    m_state = State::StretchingRegion;
    m_act = replaced ? Document::tr("Resize checkpoint") : Document::tr("Add checkpoint");
    m_others = m_document.committed().markers;
    m_anchor = anchor;
    m_original = replaced.value_or(anchor);
    std::erase(m_others.regions, m_original);
    m_isPinned = std::erase(m_others.pins.regions, m_original) > 0;
    stretchRegion(m_original);
}

void MarkerDrag::stretchRegion(NodeRange nodes) {
    const NodeRange region = m_document.committed().graph().withInserted(
        {std::min(m_anchor.begin, nodes.begin), std::max(m_anchor.end, nodes.end)});
    Markers markers = m_others;
    std::erase_if(markers.regions,
                  [&](NodeRange other) { return region.contains(other) && !m_original.contains(other); });
    markers.addRegion(region);
    if (m_isPinned)
        markers.pins.regions.push_back(region);
    show(markers, Selection::region(region));
}

void MarkerDrag::show(const Markers& markers, const Selection& selection) {
    if (m_document.preview(markers))
        m_document.select(selection);
}

void MarkerDrag::finish() {
    if (std::exchange(m_state, State::Idle) != State::Idle)
        m_document.commitPreview(m_act);
}

void MarkerDrag::cancel() {
    if (std::exchange(m_state, State::Idle) != State::Idle)
        m_document.cancelPreview();
}

} // namespace seamline
