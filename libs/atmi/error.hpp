// Inside the layer errors are exceptions. runtime.hpp turns them into statuses.
#pragma once

#include <fmt/core.h>

#include <ringlane/error.hpp>
#include <span>
#include <utility>

namespace ringlane::atmi {

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw Error(ErrorCode::invalid_argument,
              fmt::format(message, std::forward<Arguments>(arguments)...));
}

/// A caller's pointer, which errors call `name`.
template <class T>
T* not_null(T* pointer, const char* name) {
  if (pointer == nullptr) {
    refuse("{} is null", name);
  }
  return pointer;
}

/// A caller's array, which may be null if it is empty.
template <class T>
std::span<T> array_of(T* first, std::ptrdiff_t count, const char* name) {
  if (count < 0) {
    refuse("{} cannot have {} elements", name, count);
  }
  return {count == 0 ? first : not_null(first, name), static_cast<std::size_t>(count)};
}

}  // namespace ringlane::atmi
