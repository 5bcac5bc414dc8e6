#pragma once

#include <optional>
#include <string>

namespace seamline {

/// Changes one value of a JSON text, or drops or repeats one. Empty if the text is not JSON. Changes to
/// bytes seldom leave it valid, and so seldom reach what comes after the parser.
std::optional<std::string> mutatedJson(std::string_view text, unsigned seed);

} // namespace seamline
