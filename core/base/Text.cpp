#include "core/base/Text.h"

#include "core/base/Error.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <numeric>

namespace seamline {
namespace {

size_t editDistance(std::string_view a, std::string_view b) {
    std::vector<size_t> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char c : a) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= b.size(); ++j) {
            const size_t replaced = diagonal + (c == b[j - 1] ? 0 : 1);
            diagonal = row[j];
            row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
        }
    }
    return row.back();
}

} // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    for (size_t at = text.find(separator); at != std::string_view::npos; at = text.find(separator)) {
        parts.push_back(text.substr(0, at));
        text.remove_prefix(at + 1);
    }
    parts.push_back(text);
    return parts;
}

std::string_view trimmed(std::string_view text) {
    constexpr std::string_view space = " \t\r\n";
    const size_t first = text.find_first_not_of(space);
    if (first == std::string_view::npos)
        return {};
    return text.substr(first, text.find_last_not_of(space) - first + 1);
}

std::string lowercase(std::string_view text) {
    std::string result(text);
    for (char& c : result)
        if (c >= 'A' && c <= 'Z')
            c = static_cast<char>(c - 'A' + 'a');
    return result;
}

std::string_view afterLast(std::string_view text, char separator) {
    return text.substr(text.rfind(separator) + 1);
}

std::optional<int64_t> parseInteger(std::string_view text) {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size())
        return std::nullopt;
    return value;
}

std::string oneLine(std::string_view text) {
    std::string line;
    for (const char letter : text) {
        if (const auto code = static_cast<unsigned char>(letter); code < 0x20 || code == 0x7f)
            line += fmt::format("\\x{:02x}", code);
        else
            line += letter;
    }
    return line;
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
    for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
        text.replace(at, from.size(), to);
    return text;
}

std::string counted(int64_t number, std::string_view noun) {
    const std::string_view plural = noun.ends_with("ch") ? "es" : "s";
    return fmt::format("{} {}{}", number, noun, number == 1 ? "" : plural);
}

std::string didYouMean(std::string_view word, const std::vector<std::string>& candidates) {
    const std::string wanted = lowercase(word.substr(0, 256));
    size_t best = std::max<size_t>(2, wanted.size() / 4) + 1;
    std::string suggestion;
    for (const std::string& candidate : candidates) {
        const size_t distance = editDistance(wanted, lowercase(candidate));
        if (distance < best) {
            best = distance;
            suggestion = fmt::format(" Did you mean '{}'?", candidate);
        }
    }
    return suggestion;
}

size_t choose(std::string_view word, const std::vector<std::string>& choices, std::string_view what) {
    const auto found = std::ranges::find(choices, lowercase(trimmed(word)));
    if (found == choices.end())
        throw badInput("'{}' is not among the {} of this version: {}.{}", word, what,
                       fmt::join(choices, ", "), didYouMean(word, choices));
    return static_cast<size_t>(found - choices.begin());
}

} // namespace seamline
