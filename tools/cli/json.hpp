#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ringlane::cli {

/// An immutable JSON value. It keeps nlohmann's header, which takes seconds to compile, in one
/// file.
///
///     Json::object({{"tasks", 3}, {"latency_us", Json::object({{"p50", 2.9}})}})
class Json {
 public:
  using Member = std::pair<std::string_view, Json>;

  Json();  ///< null
  Json(bool value);
  Json(std::int64_t value);
  Json(std::uint64_t value);
  Json(std::int32_t value) : Json(std::int64_t{value}) {}
  Json(std::uint32_t value) : Json(std::uint64_t{value}) {}
  Json(double value);  ///< null if it is not finite.
  Json(std::string_view value);
  Json(const std::string& value) : Json(std::string_view{value}) {}
  Json(const char* value) : Json(std::string_view{value}) {}
  Json(const std::vector<Json>& elements);
  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}

  /// The members keep their order.
  static Json object(const std::vector<Member>& members);

  /// Bytes that are not UTF-8 become U+FFFD.
  [[nodiscard]] std::string dump() const;

 private:
  explicit Json(std::shared_ptr<const nlohmann::ordered_json> value) : value_(std::move(value)) {}

  std::shared_ptr<const nlohmann::ordered_json> value_;
};

}  // namespace ringlane::cli
