#pragma once

#include "core/graph/TensorType.h"

#include <map>

namespace seamline {

/// By their names in a safetensors header.
inline const std::map<std::string, DType>& safetensorsTypes() {
    using enum DType;
    static const std::map<std::string, DType> names = {
        {"BOOL", Bool},    {"U8", UInt8},           {"I8", Int8},
        {"I16", Int16},    {"I32", Int32},          {"I64", Int64},
        {"U16", UInt16},   {"U32", UInt32},         {"U64", UInt64},
        {"F16", Float16},  {"BF16", BFloat16},      {"F32", Float32},
        {"F64", Float64},  {"F8_E4M3", Float8E4M3}, {"F8_E5M2", Float8E5M2},
        {"C64", Complex64}};
    return names;
}

} // namespace seamline
