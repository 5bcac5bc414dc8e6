#include "core/plan/Plan.h"

#include "core/base/Arithmetic.h"
#include "core/base/Text.h"

#include <utility>

namespace seamline {
namespace {

struct Vocabulary {
    std::string_view noun;
    std::vector<std::string> names;
};

template <typename Enum>
const Vocabulary& vocabulary() {
    static const Vocabulary words = []() -> Vocabulary {
        if constexpr (std::is_same_v<Enum, Schedule>)
            return {"schedules",
                    {"gpipe", "1f1b", "zb-h1", "interleaved", "looped-bfs", "zbv", "dualpipev", "custom"}};
        else if constexpr (std::is_same_v<Enum, Precision>)
            return {"precisions", {"fp32", "bf16", "bf16-mixed", "fp16-mixed", "bf16-autocast"}};
        else if constexpr (std::is_same_v<Enum, Optimizer>)
            return {"optimizers", {"sgd", "adamw"}};
        else if constexpr (std::is_same_v<Enum, Target>)
            return {"targets",
                    {"pytorch", "colossalai", "megatron", "deepspeed", "torchtitan", "accelerate", "vllm"}};
        else
            return {"losses", {"output", "cross-entropy", "causal-lm", "mse"}};
    }();
    return words;
}

} // namespace

template <typename Enum>
const std::vector<std::string>& namesOf() {
    return vocabulary<Enum>().names;
}

template <typename Enum>
Enum parseChoice(std::string_view word) {
    return static_cast<Enum>(choose(word, namesOf<Enum>(), vocabulary<Enum>().noun));
}

template const std::vector<std::string>& namesOf<Schedule>();
template const std::vector<std::string>& namesOf<Precision>();
template const std::vector<std::string>& namesOf<Optimizer>();
template const std::vector<std::string>& namesOf<Loss>();
template const std::vector<std::string>& namesOf<Target>();
template Target parseChoice(std::string_view);
template Schedule parseChoice(std::string_view);
template Precision parseChoice(std::string_view);
template Optimizer parseChoice(std::string_view);
template Loss parseChoice(std::string_view);

std::string outlineOf(const Plan& plan) {
    return fmt::format("{}, {}, {}{}", choiceName(plan.schedule), counted(count(plan.cuts) + 1, "stage"),
                       plan.checkpoints.empty() ? "no checkpoints"
                                                : counted(count(plan.checkpoints), "checkpoint"),
                       plan.offloads.empty() ? "" : ", " + counted(count(plan.offloads), "offload"));
}

Plan withInference(Plan plan, bool isInference) {
    if (std::exchange(plan.isInference, isInference) != isInference &&
        (plan.precision == Precision::Bf16 || plan.precision == Precision::Bf16Mixed))
        plan.precision = isInference ? Precision::Bf16 : Precision::Bf16Mixed;
    return plan;
}

} // namespace seamline
