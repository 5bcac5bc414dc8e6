#pragma once

#include "core/import/Model.h"
#include "core/import/PayloadReader.h"
#include "core/runtime/Tensors.h"

namespace seamline {

/// Reads parameters, buffers and constants from a model file, one at a time. Not thread-safe.
class WeightReader {
public:
    WeightReader(const Model& model, uint64_t seed) : m_payloads(model.file), m_seed(seed) {}

    /// A new tensor on `device`. One that the file has no data for is initialised there, from the seed and
    /// its name.
    at::Tensor read(const Value& value, c10::Device device);

private:
    PayloadReader m_payloads;
    uint64_t m_seed;
};

} // namespace seamline
