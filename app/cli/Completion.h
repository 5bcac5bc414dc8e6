#pragma once

#include "app/cli/Flags.h"

namespace seamline {

/// What the last of the `words` after "seamline" could become. The shells' scripts offer files if nothing.
std::vector<std::string> completionsOf(const CLI::App& app, const std::vector<std::string>& words);

} // namespace seamline
