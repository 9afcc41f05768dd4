// Inside the layer errors are exceptions; at its edge they become statuses.
#pragma once

#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

namespace ringlane::hsa {

/// `why` is printed, for errors that the status alone does not explain.
struct StatusError : std::runtime_error {
  explicit StatusError(hsa_status_t code, const std::string& why = {})
      : std::runtime_error(why), status(code) {}

  hsa_status_t status;
};

inline void require(bool condition, hsa_status_t otherwise = HSA_STATUS_ERROR_INVALID_ARGUMENT) {
  if (!condition) {
    throw StatusError(otherwise);
  }
}

/// The status for `error`. Prints its message, if it has one, since a status cannot carry it.
hsa_status_t report(const std::exception& error);

/// Answers a query. The type is always spelled out, as the caller's buffer has just that size.
template <class T>
void put(void* value, const std::type_identity_t<T>& answer) {
  std::memcpy(value, &answer, sizeof answer);
}

/// A handle is its object's address.
inline std::uint64_t handle_of(const void* object) {
  return reinterpret_cast<std::uintptr_t>(object);
}

/// Calls `visit` for each item until it returns anything but success, and returns that.
template <class Items, class Visit>
hsa_status_t iterate(Items&& items, Visit visit) {
  for (auto&& item : items) {
    if (const hsa_status_t status = visit(item); status != HSA_STATUS_SUCCESS) {
      return status;
    }
  }
  return HSA_STATUS_SUCCESS;
}

}  // namespace ringlane::hsa
