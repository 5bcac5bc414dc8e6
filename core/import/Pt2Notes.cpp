#include "core/import/Pt2Notes.h"

#include "core/import/Pt2Schema.h"

namespace seamline {
namespace {

std::vector<Element> optionalList(Element object, std::string_view key) {
    std::vector<Element> items;
    if (Elements list; object[key].get(list) == simdjson::SUCCESS)
        for (const Element item : list)
            items.push_back(item);
    return items;
}

} // namespace

Pt2Notes Pt2Notes::read(const ZipArchive& archive) {
    // The second is the layout up to PyTorch 2.7.
    const std::string entry =
        archive.contains("extra/seamline.json") ? "extra/seamline.json" : "extra_files/seamline.json";
    if (!archive.contains(entry))
        return {};
    const JsonEntry json(archive, entry);
    Pt2Notes notes{.loss = std::string(optionalText(json.root(), "loss"))};
    for (const Element group : optionalList(json.root(), "tied")) {
        notes.ties.emplace_back();
        for (const std::string_view name : Elements(group))
            notes.ties.back().emplace_back(name);
    }
    if (Fields dims; json.root()["dims"].get(dims) == simdjson::SUCCESS)
        for (const auto [name, value] : dims)
            notes.dims[std::string(name)] = value;
    if (Fields windows; json.root()["windows"].get(windows) == simdjson::SUCCESS)
        for (const auto [path, value] : windows)
            notes.windows[std::string(path)] = std::max<int64_t>(value, 1);
    if (int64_t positions = 0; json.root()["positions"].get(positions) == simdjson::SUCCESS && positions > 0)
        notes.positions = positions;
    for (const Element condition : optionalList(json.root(), "conditions"))
        notes.conditions.push_back(
            {Formula::parse(condition["formula"]), std::string(optionalText(condition, "source"))});
    for (const std::string_view notice : optionalList(json.root(), "notices"))
        notes.notices.emplace_back(notice);
    return notes;
}

} // namespace seamline
