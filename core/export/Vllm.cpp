#include "core/export/Quoting.h"
#include "core/export/Writers.h"

#include <fmt/ranges.h>

namespace seamline {

void writeVllm(const Exported& from, Export& result) {
    const Plan& plan = from.plan();
    const std::optional<int64_t> length = from.sequenceLength();
    if (!length)
        throw badInput("vLLM serves models that take tokens, and this one's first input has none.");

    const std::string name = from.modelName();
    std::string settings = name.starts_with("hf:")
                               ? fmt::format("[ -n \"$MODEL\" ] || MODEL={}\n", shellWord(name.substr(3)))
                               : "";
    std::vector<int> gpus;
    for (const DeviceChoice& device : plan.devices)
        if (const std::optional<int> gpu = device.gpuIndex(); gpu && std::ranges::count(gpus, *gpu) == 0)
            gpus.push_back(*gpu);
    if (gpus.size() == plan.devices.size())
        settings += fmt::format("export CUDA_VISIBLE_DEVICES=\"${{CUDA_VISIBLE_DEVICES:-{}}}\"\n",
                                fmt::join(gpus, ","));
    std::string degrees;
    for (const auto& [kind, degree] :
         {std::pair{"tensor", plan.sharding.tensor}, {"data", plan.sharding.data}})
        if (degree > 1)
            degrees += fmt::format(" --{}-parallel-size {}", kind, degree);
    result.files = {
        {"serve.sh", fmt::format(R"(#!/bin/sh
{}
{}export VLLM_PP_LAYER_PARTITION={}
exec vllm serve "${{MODEL:?Set MODEL to a Hugging Face repository or folder.}}" \
    --pipeline-parallel-size {}{} \
    --dtype {} \
    --max-model-len {} \
    --max-num-batched-tokens {} \
    "$@"
)",
                                 from.heading(result), settings,
                                 fmt::join(from.evaluation.subject->divisionFor(Target::Vllm)
                                               .layersPerStage(from.evaluation.markers.cuts),
                                           ","),
                                 from.devices(), degrees, torchNameOf(Conversion::of(plan).weights), *length,
                                 checkedProduct(from.batch(), *length))}};
    result.notes = {name.starts_with("hf:") ? "Start it with: ./serve.sh"
                                            : "Start it with: MODEL=folder ./serve.sh",
                    "The estimate is of one forward pass. vLLM fills the memory that is left with its cache "
                    "of keys and values."};
}

} // namespace seamline
