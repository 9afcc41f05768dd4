// The code that the application has loaded, and where its PTX is.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "backends/cuda/kernel.hpp"

namespace ringlane::interpose {

/// An *owner* is a module or a library that was loaded from an image. Thread-safe.
class Images {
 public:
  /// The driver has loaded `image`. Its PTX is not read until a kernel is to be adapted.
  void add(const void* owner, const void* image);
  /// It is about to be unloaded.
  void remove(const void* owner);
  /// `part` is the library's module in some context, or a function of it.
  void add_part(const void* part, const void* owner);

  [[nodiscard]] const void* owner_of(CUfunction function);
  /// Null if its kernels are never to be adapted.
  [[nodiscard]] std::shared_ptr<cuda::Source> source_of(const void* owner,
                                                        std::uint32_t architecture);

 private:
  struct Image {
    std::function<std::string(std::uint32_t)> read_ptx;
    std::map<std::uint32_t, std::shared_ptr<cuda::Source>> sources;  // By architecture.
  };

  std::mutex mutex_;
  std::unordered_map<const void*, Image> images_;
  std::unordered_map<const void*, const void*> owners_;
};

}  // namespace ringlane::interpose
