#!/usr/bin/env bash
# The recipe's build. rattler-build runs it in a copy of the sources.
set -euo pipefail

# shellcheck disable=SC2086 # CMAKE_ARGS holds several words.
cmake -S . -B build/recipe -G Ninja $CMAKE_ARGS \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE=-O2 -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
    -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX" -DPython3_EXECUTABLE="$PYTHON" \
    -DSEAMLINE_CUDA="$SEAMLINE_CUDA" -DCUDA_ROOT="$PREFIX/targets/x86_64-linux"
cmake --build build/recipe --parallel "$CPU_COUNT"
cmake --install build/recipe --strip
"$PYTHON" -m pip install --no-deps --no-build-isolation ./app/python
