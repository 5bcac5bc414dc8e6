#include "Mutation.h"

#include <nlohmann/json.hpp>

#include <random>

namespace seamline {

namespace {

using Json = nlohmann::json;

struct Slot {
    Json* parent;
    Json* value;
    std::string key;
    size_t index;
};

/// False if it nests too deeply to copy.
bool collect(Json& parent, int depth, std::vector<Slot>& slots) {
    size_t index = 0;
    for (auto item = parent.begin(); item != parent.end(); ++item) {
        slots.push_back({&parent, &*item, parent.is_object() ? item.key() : "", index++});
        if (item->is_structured() && (depth > 64 || !collect(*item, depth + 1, slots)))
            return false;
    }
    return true;
}

} // namespace

std::optional<std::string> mutatedJson(std::string_view text, unsigned seed) {
    static const Json extremes = Json::parse(R"([0, 1, 2, 3, -1, -2, -5, 64, 65536, 2147483647, 2147483648,
        4294967296, 9007199254740991, 4611686018427387904, 9223372036854775807, -9223372036854775808,
        0.5, 1e308, 1e-308, null, true, false, "", [], {}])");
    Json root = Json::parse(text, nullptr, false);
    std::vector<Slot> slots;
    if (!root.is_structured() || !collect(root, 0, slots) || slots.empty())
        return std::nullopt;

    std::mt19937 random(seed);
    const auto anySlot = [&](const auto& suits) -> const Slot& {
        const Slot* slot = &slots[random() % slots.size()];
        for (int tries = 0; tries < 200 && !suits(*slot); ++tries)
            slot = &slots[random() % slots.size()];
        return *slot;
    };
    const unsigned way = random() % 6;
    const Slot& slot = anySlot([&](const Slot& s) { return way >= 2 || s.value->is_number(); });
    if (way <= 2)
        *slot.value = extremes[random() % (way == 0 ? 8 : extremes.size())];
    else if (way == 3)
        *slot.value = Json(*anySlot([&](const Slot& s) { return s.key == slot.key; }).value);
    else if (slot.parent->is_object())
        slot.parent->erase(slot.key);
    else if (way == 4)
        slot.parent->erase(slot.index);
    else
        slot.parent->push_back(Json(*slot.value));
    return root.dump();
}

} // namespace seamline
