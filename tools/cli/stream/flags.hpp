// The options of `stream`. Most apply only to some sources or stages, so each is marked as it is
// read, and one that nothing reads is refused rather than ignored.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <ringlane/time.hpp>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/command.hpp"

namespace ringlane::cli {

std::vector<Option> stream_options(std::vector<Given>& given);

/// Calls that give one value throw Error if it is malformed, or was given twice.
class Flags {
 public:
  explicit Flags(std::vector<Given> given = {}) : given_(std::move(given)) {}

  std::vector<std::string> all(std::string_view name);
  bool has(std::string_view name) { return !all(name).empty(); }
  std::optional<std::string> text(std::string_view name);
  std::optional<std::uint64_t> number(
      std::string_view name, std::uint64_t min = 0,
      std::uint64_t max = std::numeric_limits<std::uint64_t>::max());
  std::optional<Timeout> time(std::string_view name);

  /// The value's place among `choices`.
  std::optional<std::size_t> choice(std::string_view name,
                                    const std::vector<std::string_view>& choices);

  /// The uses of any of `names`, in their order.
  std::vector<Given> in_order(const std::vector<std::string_view>& names);

  void refuse_unread() const;

 private:
  std::vector<Given> given_;
  std::set<std::string, std::less<>> read_;
};

}  // namespace ringlane::cli
