#pragma once

#include "core/base/Files.h"
#include "core/graph/Contents.h"
#include "core/graph/Graph.h"

#include <memory>

namespace seamline {

/// An opened model file. It holds no weights: the graph says where in the file they are.
struct Model {
    Path file;
    std::shared_ptr<const Graph> graph;
    std::string fingerprint;
    Contents contents;
    bool hasWeights = true;
    std::vector<std::string> notices; ///< How the graph may differ from the model in training.

    // What our tracer noted, if it wrote the file.
    std::string recordedLoss;
    SymbolValues recordedDims;
};

/// Opens a `torch.export` archive. For any other file, the error says what it is and what to open instead.
Model importModel(const Path& file);

} // namespace seamline
