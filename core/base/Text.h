#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace seamline {

/// The parts between separators, empty ones included. They point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string_view trimmed(std::string_view text);
std::string lowercase(std::string_view text);
/// What follows the last `separator`, or all of `text` if there is none.
std::string_view afterLast(std::string_view text, char separator);
std::optional<int64_t> parseInteger(std::string_view text);

/// With each control character as its escape, so that the text cannot end a line or a comment.
std::string oneLine(std::string_view text);
/// With `from` replaced wherever it occurs.
std::string replaced(std::string text, std::string_view from, std::string_view to);

/// "1 stage", "2 stages".
std::string counted(int64_t number, std::string_view noun);

/// " Did you mean 'x'?" if a candidate is close to `word`, else nothing.
std::string didYouMean(std::string_view word, const std::vector<std::string>& candidates);

/// The position of `word` among `choices`, in any letter case. Throws an error that lists them,
/// and calls them `what`, a plural.
size_t choose(std::string_view word, const std::vector<std::string>& choices, std::string_view what);

} // namespace seamline
