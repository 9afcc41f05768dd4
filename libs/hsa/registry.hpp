#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "hsa/status.hpp"

namespace ringlane::hsa {

/// The live objects of one kind, by handle. Any other handle is refused with `kInvalid`.
/// Thread-safe, and runs no destructor under its lock.
template <class T, hsa_status_t kInvalid>
class Registry {
 public:
  std::uint64_t add(std::shared_ptr<T> object) {
    const std::uint64_t handle = handle_of(object.get());
    const std::scoped_lock lock(mutex_);
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  /// Null if there is none.
  [[nodiscard]] std::shared_ptr<T> find(std::uint64_t handle) const {
    const std::scoped_lock lock(mutex_);
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : found->second;
  }

  std::shared_ptr<T> at(std::uint64_t handle) const {
    std::shared_ptr<T> object = find(handle);
    if (!object) {
      throw StatusError(kInvalid);
    }
    return object;
  }

  std::shared_ptr<T> remove(std::uint64_t handle) {
    const std::scoped_lock lock(mutex_);
    auto node = objects_.extract(handle);
    require(!node.empty(), kInvalid);
    return std::move(node.mapped());
  }

  auto remove_all() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(objects_, {});
  }

 private:
  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::shared_ptr<T>> objects_;
};

}  // namespace ringlane::hsa
