#include "core/runtime/Safetensors.h"

#include "core/base/Arithmetic.h"
#include "core/import/SafetensorsTypes.h"

#include <ATen/ops/empty.h>
#include <nlohmann/json.hpp>

#include <bit>
#include <fstream>

// The format: the header's length in 8 bytes, a JSON header of types, shapes and byte ranges, and the data.

namespace seamline {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little);
constexpr int64_t largestHeaderBytes = 100 << 20;

Error notSafetensors() {
    return badInput(
        "this is not a safetensors file, or it is truncated. Write it with safetensors.torch.save_file.");
}

at::Tensor readTensor(std::ifstream& stream, const Json& entry, int64_t dataStart, int64_t dataBytes) {
    const auto dtype = safetensorsTypes().find(entry.at("dtype"));
    if (dtype == safetensorsTypes().end())
        throw badInput("it has a tensor of the unknown type {}.", entry.at("dtype").dump());
    const TensorType type = TensorType::contiguous(dtype->second, entry.at("shape").get<Sizes>());
    const int64_t begin = entry.at("data_offsets").at(0);
    const int64_t end = entry.at("data_offsets").at(1);
    if (!type.isKnown() || begin < 0 || end < begin || end > dataBytes || end - begin != type.bytes())
        throw notSafetensors();
    at::Tensor tensor = at::empty(type.sizes, at::TensorOptions(toScalarType(type.dtype)));
    if (!stream.seekg(dataStart + begin).read(static_cast<char*>(tensor.data_ptr()), end - begin))
        throw notSafetensors();
    return tensor;
}

} // namespace

NamedTensors readSafetensors(const Path& file) {
    requireReadableFile(file);
    return withContext(file.string(), [&] {
        const auto fileBytes = static_cast<int64_t>(std::filesystem::file_size(file));
        std::ifstream stream(file, std::ios::binary);
        std::array<char, 8> length{};
        stream.read(length.data(), length.size());
        const auto headerBytes = std::bit_cast<int64_t>(length);
        if (!stream || headerBytes < 2 || headerBytes > std::min(fileBytes - 8, largestHeaderBytes))
            throw notSafetensors();
        std::string text(headerBytes, '\0');
        stream.read(text.data(), headerBytes);
        try {
            const Json header = Json::parse(text);
            NamedTensors tensors;
            for (const auto& [name, entry] : header.items())
                if (name != "__metadata__")
                    tensors[name] = readTensor(stream, entry, 8 + headerBytes, fileBytes - 8 - headerBytes);
            return tensors;
        } catch (const Json::exception&) {
            throw notSafetensors();
        }
    });
}

void writeSafetensors(const Path& file, const NamedTensors& tensors) {
    Json header = {{"__metadata__", {{"format", "pt"}}}};
    Tensors dense;
    size_t offset = 0;
    for (const auto& [name, tensor] : tensors) {
        const auto dtype = std::ranges::find_if(safetensorsTypes(), [&](const auto& entry) {
            return toScalarType(entry.second) == tensor.scalar_type();
        });
        if (dtype == safetensorsTypes().end())
            throw failure("{}: safetensors cannot hold the type of '{}'.", file.string(), name);
        dense.push_back(tensor.detach().cpu().contiguous());
        header[name] = {{"dtype", dtype->first},
                        {"shape", tensor.sizes().vec()},
                        {"data_offsets", {offset, offset + tensor.nbytes()}}};
        offset += tensor.nbytes();
    }
    std::string text = header.dump();
    text.resize((text.size() + 7) / 8 * 8, ' ');
    const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});

    std::vector<std::string_view> parts = {{length.data(), length.size()}, text};
    for (const at::Tensor& tensor : dense)
        parts.emplace_back(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
    writeFileAtomically(file, parts);
}

} // namespace seamline
