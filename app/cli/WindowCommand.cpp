#include "app/cli/Commands.h"
#include "core/plan/PlanFile.h"
#include "core/remote/Worker.h"
#include "core/study/Study.h"

#include <unistd.h>

#include <array>
#include <cstdlib>

namespace seamline {

namespace {

[[noreturn]] void becomeDesktop(char** argv, std::string_view wanted) {
    std::string program = executableFolder() / "seamline-desktop";
    if (!std::filesystem::exists(program))
        throw badInput("this build has no {}. See `seamline --help` for its other commands.", wanted);
    argv[0] = program.data();
    ::execv(argv[0], argv);
    throw failure("{} could not be started ({}).", program, std::generic_category().message(errno));
}

} // namespace

void becomeWindow(const std::string& reference) {
    // A trace takes long, so the window makes it, with progress and a way to cancel.
    if (namesPlan(reference)) {
        Plan plan = loadPlan(reference);
        withContext(reference, [&] {
            if (!isTraceable(plan.model))
                Study::of(plan, detectMachine(), {}).evaluate(plan);
        });
    } else if (!reference.empty() && !isTraceable(reference)) {
        importModel(reference);
    }

    if (!std::getenv("DISPLAY") && !std::getenv("WAYLAND_DISPLAY") && !std::getenv("QT_QPA_PLATFORM"))
        throw badInput(
            "there is no display to open the window on. The commands of `seamline --help` need none.");
    std::string argument = reference;
    std::array<char*, 3> argv = {nullptr, reference.empty() ? nullptr : argument.data(), nullptr};
    becomeDesktop(argv.data(), "window");
}

void becomeRenderer(char** argv) {
    becomeDesktop(argv, "pictures");
}

} // namespace seamline
