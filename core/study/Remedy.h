#pragma once

#include "core/study/Study.h"

namespace seamline {

/// An edit after which the plan is estimated to fit, with the same samples per step: "add --checkpoint h.0".
/// Edits that disturb the plan least are tried first. Empty if none helps.
std::string findRemedy(Study& study, const Plan& plan);

} // namespace seamline
