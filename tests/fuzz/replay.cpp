// Gives each input that was once a fault to its target again: those in FOLDER/TARGET.

#include "Targets.h"
#include "core/base/Files.h"

#include <fmt/format.h>

int main(int argc, char** argv) {
    namespace fs = std::filesystem;
    int inputs = 0;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(argc > 1 ? argv[1] : ".")) {
        if (!entry.is_regular_file())
            continue;
        fmt::print(stderr, "{}\n", entry.path().string());
        seamline::fuzz(entry.path().parent_path().filename().string(),
                       seamline::readFile(entry.path(), entry.file_size()));
        ++inputs;
    }
    return inputs > 0 ? 0 : 1;
}
