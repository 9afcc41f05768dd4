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
  /// The driver has loaded `image`. Its PTX is not read until a kernel is to be adapted. A library
  /// has no `context`.
  void add(const void* owner, const void* image, CUcontext context);
  /// It is about to be unloaded.
  void remove(const void* owner);
  /// `part` is the library's module in the context, or a function of it.
  void add_part(const void* part, const void* owner, CUcontext context);
  /// Its modules and functions are about to go, and others may get their handles.
  void remove_context(CUcontext context);

  [[nodiscard]] const void* owner_of(CUfunction function);
  /// Null if its kernels are never to be adapted.
  [[nodiscard]] std::shared_ptr<cuda::Source> source_of(const void* owner,
                                                        std::uint32_t architecture);

 private:
  struct Part {
    const void* owner;
    CUcontext context;
  };
  struct Image {
    CUcontext context = nullptr;
    std::function<std::string(std::uint32_t)> read_ptx;
    std::map<std::uint32_t, std::shared_ptr<cuda::Source>> sources;  // By architecture.
  };

  std::mutex mutex_;
  std::unordered_map<const void*, Image> images_;
  std::unordered_map<const void*, Part> parts_;
};

}  // namespace ringlane::interpose
