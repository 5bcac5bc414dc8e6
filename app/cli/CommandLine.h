#pragma once

#include "app/cli/Commands.h"

namespace seamline {

/// Runs a command, or becomes the window. Returns 0 when done, 1 when the work failed, 2 for bad input.
int runCommandLine(int argc, char** argv, const Artist& artist = {});

} // namespace seamline
