#pragma once

#include "core/device/Machine.h"
#include "core/graph/Formula.h"
#include "core/plan/Passes.h"
#include "core/plan/TraceOptions.h"

namespace seamline {

enum class Schedule : uint8_t {
    GPipe,
    OneForwardOneBackward,
    ZeroBubbleH1,
    Interleaved,
    LoopedBfs,
    ZeroBubbleV,
    DualPipeV,
    Custom
};
enum class Precision : uint8_t { Fp32, Bf16, Bf16Mixed, Fp16Mixed, Bf16Autocast };
enum class Optimizer : uint8_t { Sgd, AdamW };
enum class Loss : uint8_t { Output, CrossEntropy, CausalLm, Mse };
/// A framework that a plan can be exported to.
enum class Target : uint8_t { PyTorch, ColossalAi, Megatron, DeepSpeed, TorchTitan, Accelerate, Vllm };

/// The words for an enumeration in flags and plan files, in its order.
template <typename Enum>
const std::vector<std::string>& namesOf();
template <typename Enum>
Enum parseChoice(std::string_view word);
template <typename Enum>
const std::string& choiceName(Enum choice) {
    return namesOf<Enum>()[static_cast<size_t>(choice)];
}

inline bool hasMasterWeights(Precision precision) {
    return precision == Precision::Bf16Mixed || precision == Precision::Fp16Mixed;
}

/// What a search must leave as it is. Each of the markers is one of the plan's.
struct PlanPins {
    std::vector<std::string> cuts;
    std::vector<std::string> checkpoints;
    std::vector<std::string> offloads;
    bool schedule = false;
    bool batch = false;
    bool deviceOrder = false;

    bool operator==(const PlanPins&) const = default;
};

/// Everything that the user decides about training a model. Undo, saving and comparing work on this value.
///
/// It names nodes by place, so it means something only with its model: Study::evaluate() checks the two.
struct Plan {
    std::string model; ///< An absolute path, or a name such as "sample:NAME".
    TraceOptions trace;
    std::string fingerprint;
    SymbolValues dims; ///< By readable name. Sizes left out keep the export's example value.

    std::vector<std::string> cuts;        ///< Places. Each starts a stage.
    std::vector<std::string> checkpoints; ///< Ranges. They may nest, and may span a cut.
    /// Ranges whose saved tensors wait in host memory. They do not overlap each other.
    std::vector<std::string> offloads;

    DeviceChoices devices;
    Schedule schedule = Schedule::OneForwardOneBackward;
    PassOrder customOrder; ///< For a custom schedule.
    int microbatches = 8;
    /// Samples per step. When set, the number of micro-batches follows from it.
    std::optional<int64_t> globalBatch;
    Precision precision = Precision::Fp32;
    Optimizer optimizer = Optimizer::AdamW;
    double learningRate = 1e-3;
    std::optional<double> clipNorm; ///< The most that the norm of all gradients may be.
    Loss loss = Loss::Mse;
    /// Forward passes only, in evaluation mode. The optimizer and the loss then play no part.
    bool isInference = false;
    PlanPins pins;
    /// Edits and searches keep to what this framework can express.
    std::optional<Target> target;

    bool scalesLoss() const { return precision == Precision::Fp16Mixed && !isInference; }
    bool operator==(const Plan&) const = default;
};

/// "zbv, 8 stages, 12 checkpoints"
std::string outlineOf(const Plan& plan);

/// Inference needs no master weights, and training in 16 bits has them by default.
Plan withInference(Plan plan, bool isInference);

} // namespace seamline
