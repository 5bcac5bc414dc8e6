#pragma once

#include <string_view>

namespace seamline {

/// Gives `input` to the parser that `target` names, and uses what that accepts. Returns if it is accepted
/// or refused as bad input. Anything else is a fault.
void fuzz(std::string_view target, std::string_view input);

} // namespace seamline
