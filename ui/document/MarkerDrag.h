#pragma once

#include "ui/document/Document.h"

namespace seamline {

/// One gesture on a cut or a bracket. It previews as it goes, and ends as one undo step or as nothing.
/// Views translate the pointer into nodes, so the graph and the overview strip share this.
class MarkerDrag {
public:
    enum class State : uint8_t { Idle, MovingCut, StretchingRegion };

    explicit MarkerDrag(Document& document) : m_document(document) {}

    /// Idle too once something else, such as undo, has ended the preview.
    State state() const { return m_document.isPreviewing() ? m_state : State::Idle; }

    /// Picks up the cut at `position`, adding one if there is none.
    void beginCut(NodeId position);
    /// Moves it to the stop at `index`, or as near as the cuts on either side allow. Stops ascend.
    void moveCut(const std::vector<NodeId>& stops, int index);

    /// Starts a bracket that always covers `anchor`: a new one, or `replaced` being resized.
    void beginRegion(NodeRange anchor, std::optional<NodeRange> replaced = std::nullopt);
    /// Makes it reach from its anchor over these nodes. It swallows the brackets that it grows over.
    void stretchRegion(NodeRange nodes);

    void finish();
    void cancel();

private:
    void show(const Markers& markers, const Selection& selection);

    Document& m_document;
    State m_state = State::Idle;
    QString m_act;
    bool m_isPinned = false; ///< The pin moves with the marker.
    Markers m_others;        ///< All but the marker in hand.
    NodeRange m_limits;
    NodeRange m_anchor;
    NodeRange m_original;
};

} // namespace seamline
