#include "core/import/ZipArchive.h"

#include "core/base/Error.h"

#include <zip.h>

namespace seamline {
namespace {

constexpr int64_t largestTextEntry = (int64_t{4} << 30) - 1;

using OpenEntry = std::unique_ptr<zip_file_t, int (*)(zip_file_t*)>;

Error damaged(const std::string& entry) {
    return badInput("its entry '{}' is missing or damaged. Copy or export the file again.", entry);
}

zip* openInside(zip* outer, const std::string& entry) {
    const zip_int64_t index = zip_name_locate(outer, entry.c_str(), 0);
    zip_source_t* source =
        index < 0 ? nullptr : zip_source_zip_file_create(outer, index, 0, 0, -1, nullptr, nullptr);
    zip* inner = source ? zip_open_from_source(source, ZIP_RDONLY, nullptr) : nullptr;
    if (!inner)
        zip_source_free(source);
    return inner;
}

} // namespace

ZipArchive::ZipArchive(const Path& path) : ZipArchive(zip_open(path.c_str(), ZIP_RDONLY, nullptr)) {}

ZipArchive::ZipArchive(const ZipArchive& outer, const std::string& entry)
    : ZipArchive(openInside(outer.m_zip.get(), outer.m_folder + entry)) {}

ZipArchive::ZipArchive(zip* opened) : m_zip(opened, zip_discard) {
    if (!m_zip)
        throw badInput("the archive is truncated or damaged. Copy or export it again.");
    if (const char* first = zip_get_name(m_zip.get(), 0, 0)) {
        const std::string_view name = first;
        m_folder = name.substr(0, name.find('/') + 1);
    }
}

std::optional<int64_t> ZipArchive::findSize(const std::string& entry) const {
    zip_stat_t status{};
    if (zip_stat(m_zip.get(), (m_folder + entry).c_str(), 0, &status) != 0)
        return std::nullopt;
    return static_cast<int64_t>(status.size);
}

std::vector<std::string> ZipArchive::entries() const {
    std::vector<std::string> names;
    for (zip_int64_t index = 0; index < zip_get_num_entries(m_zip.get(), 0); ++index) {
        const char* name = zip_get_name(m_zip.get(), index, 0);
        if (name && std::string_view(name).starts_with(m_folder))
            names.emplace_back(name + m_folder.size());
    }
    return names;
}

bool ZipArchive::hasStrayEntries() const {
    return std::ssize(entries()) != zip_get_num_entries(m_zip.get(), 0);
}

std::string ZipArchive::read(const std::string& entry, size_t spareBytes) const {
    const int64_t size = findSize(entry).value_or(0);
    if (size < 0 || size > largestTextEntry)
        throw badInput("its entry '{}' is over the limit of 4 GiB.", entry);
    std::string content;
    content.reserve(size + spareBytes);
    content.resize(size);
    readInto(entry, 0, content.data(), size);
    return content;
}

bool ZipArchive::isStored(const std::string& entry) const {
    zip_stat_t status{};
    return zip_stat(m_zip.get(), (m_folder + entry).c_str(), 0, &status) == 0 &&
           status.comp_method == ZIP_CM_STORE;
}

void ZipArchive::verify(const std::string& entry) const {
    const OpenEntry file(zip_fopen(m_zip.get(), (m_folder + entry).c_str(), 0), zip_fclose);
    std::vector<char> chunk(size_t{1} << 18);
    zip_int64_t bytes = file ? 1 : -1;
    while (bytes > 0)
        bytes = zip_fread(file.get(), chunk.data(), chunk.size());
    if (bytes < 0)
        throw damaged(entry);
}

void ZipArchive::readInto(const std::string& entry, int64_t offset, char* destination, int64_t bytes) const {
    const OpenEntry file(zip_fopen(m_zip.get(), (m_folder + entry).c_str(), 0), zip_fclose);
    bool ok = file != nullptr;
    if (ok && offset > 0)
        ok = zip_fseek(file.get(), offset, SEEK_SET) == 0;
    ok = ok && zip_fread(file.get(), destination, bytes) == bytes;
    // libzip compares the checksum when a read meets the end of the entry.
    char next = 0;
    if (!ok || zip_fread(file.get(), &next, 1) < 0)
        throw damaged(entry);
}

} // namespace seamline
