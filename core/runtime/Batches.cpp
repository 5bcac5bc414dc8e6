#include "core/runtime/Batches.h"

#include "core/base/Hash.h"
#include "core/base/Text.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

namespace seamline {

Batches::Batches(const TrainingGraph& training, int microbatches, uint64_t seed, const std::string& file)
    : m_training(training), m_graph(training.graph), m_microbatches(microbatches), m_seed(seed) {
    for (const ValueId input : m_graph.inputs)
        m_ranges[input] =
            isDifferentiable(m_graph.type(input).dtype) ? InputRange() : rangeOfInput(m_graph, input);
    if (!file.empty()) {
        NamedTensors tensors = readSafetensors(file);
        withContext(file, [&] { adopt(std::move(tensors)); });
    }
}

void Batches::adopt(NamedTensors tensors) {
    std::vector<std::string> names;
    names.reserve(m_graph.inputs.size());
    for (const ValueId input : m_graph.inputs)
        names.push_back(m_graph.values[input].name);
    // Hugging Face calls the target so.
    if (m_training.target != none && tensors.contains("labels") && std::ranges::count(names, "labels") == 0)
        tensors.try_emplace(names.back(), tensors["labels"]);
    // A language model's labels are its own input, unless the file says otherwise.
    if (m_training.loss == Loss::CausalLm && tensors.contains(names.front()) &&
        !tensors[names.front()].is_floating_point())
        tensors.try_emplace(names.back(), tensors[names.front()]);

    std::optional<int64_t> steps;
    for (const ValueId input : m_graph.inputs) {
        const std::string& name = m_graph.values[input].name;
        if (!tensors.contains(name))
            throw badInput("it has no tensor '{}'. This plan needs: {}.", name, fmt::join(names, ", "));
        const at::Tensor& tensor = m_given[input] = checked(input, tensors[name]);
        const TensorType& type = m_graph.type(input);
        if (type.rank() == 0 || type.size(0) == 0)
            continue;
        const int64_t perStep = type.size(0) * m_microbatches;
        if (tensor.size(0) == 0 || tensor.size(0) % perStep != 0)
            throw badInput("'{}' has {}, and a step takes {} ({} of {}). Give a whole number of steps, or "
                           "change the micro-batches.",
                           name, counted(tensor.size(0), "row"), perStep,
                           counted(m_microbatches, "micro-batch"), type.size(0));
        if (steps.value_or(tensor.size(0) / perStep) != tensor.size(0) / perStep)
            throw badInput("'{}' has rows for {}, and the tensors before it for {}. Give all the same.", name,
                           counted(tensor.size(0) / perStep, "step"), steps.value_or(0));
        steps = tensor.size(0) / perStep;
    }
}

at::Tensor Batches::checked(ValueId input, const at::Tensor& tensor) const {
    const Value& value = m_graph.values[input];
    const Sizes& sizes = value.type.sizes;
    const bool hasShape = sizes.empty() ? tensor.numel() == 1
                                        : tensor.dim() == count(sizes) &&
                                              tensor.sizes().slice(1) == at::IntArrayRef(sizes).slice(1);
    if (!hasShape || (tensor.is_floating_point() && !isDifferentiable(value.type.dtype)))
        throw badInput("'{}' is {} {}, and one micro-batch of it is {}. Only the first dimension may differ.",
                       value.name, c10::toString(tensor.scalar_type()), tensor.sizes().vec(),
                       value.type.toString());

    const InputRange& range = m_ranges.at(input);
    if (range.limit && range.isExact && tensor.numel() > 0) {
        const at::Tensor indices = tensor.to(at::kLong);
        const auto highest = indices.max().item<int64_t>();
        const auto lowest = indices.min().item<int64_t>();
        if (highest >= *range.limit || (lowest < 0 && !range.isLabel))
            throw badInput("'{}' holds {}, and the model takes numbers from 0 to {}.", value.name,
                           highest >= *range.limit ? highest : lowest, *range.limit - 1);
    }
    return tensor.to(toScalarType(value.type.dtype));
}

at::Tensor Batches::random(ValueId input, uint64_t seed) const {
    const Value& value = m_graph.values[input];
    const at::Generator generator = at::detail::createCPUGenerator(seed ^ (seed >> 32));
    at::Tensor tensor = at::empty(value.type.sizes, at::TensorOptions(toScalarType(value.type.dtype)));
    const std::optional<int64_t> limit = m_ranges.at(input).limit;
    if (tensor.is_floating_point() || tensor.is_complex())
        return tensor.normal_(0, 1, generator);
    // An integer that indexes nothing is a mask or a length, and ones are valid as either.
    return limit ? tensor.random_(*limit, generator) : tensor.fill_(1);
}

at::Tensor Batches::tensorFor(ValueId input, int64_t microbatch) const {
    const TensorType& type = m_graph.type(input);
    const auto given = m_given.find(input);
    if (given == m_given.end())
        return random(input,
                      StableHash().add(m_seed).add(microbatch).add(m_graph.values[input].name).value());
    if (type.rank() == 0 || type.size(0) == 0)
        return given->second.reshape(type.sizes);
    return given->second.narrow(0, microbatch * type.size(0) % given->second.size(0), type.size(0));
}

Batch Batches::forStep(int step) const {
    Batch batch{.lossWeight = 1.0 / m_microbatches, .seed = StableHash().add(m_seed).add(step).value()};
    const bool countsLabels = m_training.loss == Loss::CrossEntropy || m_training.loss == Loss::CausalLm;
    int64_t labels = 0;
    for (int index = 0; index < m_microbatches; ++index) {
        std::map<ValueId, at::Tensor>& inputs = batch.microbatches.emplace_back();
        for (const ValueId input : m_graph.inputs)
            inputs[input] = tensorFor(input, int64_t{step} * m_microbatches + index);
        if (countsLabels) {
            const at::Tensor& target = inputs[m_training.target];
            labels += (m_training.loss == Loss::CausalLm ? target.slice(1, 1) : target)
                          .ne(ignoredLabel)
                          .sum()
                          .item<int64_t>();
        }
    }
    if (countsLabels)
        batch.lossWeight = 1.0 / static_cast<double>(std::max<int64_t>(labels, 1));
    return batch;
}

} // namespace seamline
