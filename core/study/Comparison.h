#pragma once

#include "core/study/Study.h"

namespace seamline {

/// One line of a table that sets plans side by side.
struct ComparedFigure {
    std::string title;
    std::string text;
    std::optional<double> cost; ///< For figures that have a best. Less is better.
};

/// The same titles for every plan.
std::vector<ComparedFigure> figuresToCompare(const Evaluation& evaluation);

} // namespace seamline
