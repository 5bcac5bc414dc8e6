#pragma once

#include "core/graph/Graph.h"
#include "core/import/ZipArchive.h"

namespace seamline {

/// What our tracers know and `torch.export` does not record. docs/models.md describes the entry.
struct Pt2Notes {

    std::string loss;
    std::vector<std::vector<std::string>> ties;
    SymbolValues dims;
    SymbolValues windows;
    std::optional<int64_t> positions;
    std::vector<SizeCondition> conditions;
    std::vector<std::string> notices;

    static Pt2Notes read(const ZipArchive& archive);
};

} // namespace seamline
