#pragma once

#include "core/rewrite/AppendLoss.h"

namespace seamline {

/// What a graph has that a plan's notices speak of. Each node is the first of its kind, or `none`.
struct Traits {
    NodeId batchNorm = none; ///< It normalises by the statistics of its batch.
    /// Where a loss of the model's or the user's stops being a mean over samples: a sum that the batch does
    /// not divide, or anything but a linear function of what was reduced over the batch.
    NodeId breakOfMean = none;
    NodeId plainAttention = none; ///< A softmax between two products.

    static Traits of(const TrainingGraph& training);
};

} // namespace seamline
