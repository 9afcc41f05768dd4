#include "cli/json.hpp"

#include <nlohmann/json.hpp>

namespace ringlane::cli {
namespace {

std::shared_ptr<const nlohmann::ordered_json> share(nlohmann::ordered_json value) {
  return std::make_shared<const nlohmann::ordered_json>(std::move(value));
}

}  // namespace

Json::Json() : value_(share(nullptr)) {}
Json::Json(bool value) : value_(share(value)) {}
Json::Json(std::int64_t value) : value_(share(value)) {}
Json::Json(std::uint64_t value) : value_(share(value)) {}
Json::Json(double value) : value_(share(value)) {}
Json::Json(std::string_view value) : value_(share(value)) {}

Json::Json(const std::vector<Json>& elements) {
  auto array = nlohmann::ordered_json::array();
  for (const Json& element : elements) {
    array.push_back(*element.value_);
  }
  value_ = share(std::move(array));
}

Json Json::object(const std::vector<Member>& members) {
  auto object = nlohmann::ordered_json::object();
  for (const auto& [key, member] : members) {
    object[std::string(key)] = *member.value_;
  }
  return Json(share(std::move(object)));
}

std::string Json::dump() const {
  return value_->dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace ringlane::cli
