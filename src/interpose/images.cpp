#include "interpose/images.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>

#include "compile/fatbin.hpp"

namespace ringlane::interpose {
namespace {

/// Their kernels are tuned to the last register, and lean on more than PTX promises.
bool is_in_nvidias_library(const void* address) {
  constexpr std::array<std::string_view, 12> kNames{
      "libcublas",   "libcudnn",    "libcufft", "libcufile", "libcurand", "libcusolver",
      "libcusparse", "libcutensor", "libnccl",  "libnpp",    "libnv",     "libcudss"};
  Dl_info where{};
  const std::string file =
      dladdr(address, &where) != 0 ? std::filesystem::path(where.dli_fname).filename() : "";
  return std::ranges::any_of(kNames, [&](std::string_view name) { return file.starts_with(name); });
}

std::string read_ptx(const detail::DriverImage& image, std::uint32_t architecture) {
  detail::PtxSource source = detail::find_ptx(image, architecture);
  if (source.text.empty()) {
    throw Error(ErrorCode::unsupported, source.reason);
  }
  return std::move(source.text);
}

}  // namespace

void Images::add(const void* owner, const void* image, CUcontext context) {
  constexpr std::size_t kMaxCopiedBytes = std::size_t{64} << 20U;
  constexpr std::string_view kCubinStart = "\177ELF";
  Image added;
  added.context = context;
  try {
    const detail::DriverImage found = detail::find_driver_image(image);
    if (is_in_nvidias_library(image) || found.bytes.starts_with(kCubinStart)) {
      return;
    }
    if (found.bytes.data() != image) {
      // What the runtime wraps is part of a program, which unloads it before it goes.
      added.read_ptx = [found](std::uint32_t architecture) {
        return read_ptx(found, architecture);
      };
    } else if (found.bytes.size() <= kMaxCopiedBytes) {
      added.read_ptx =
          [copy = std::make_shared<std::string>(found.bytes)](std::uint32_t architecture) {
            return read_ptx({.bytes = *copy}, architecture);
          };
    } else {
      return;
    }
  } catch (const Error&) {
    return;  // The driver knows a format that we do not.
  }
  const std::scoped_lock lock(mutex_);
  images_[owner] = std::move(added);
}

void Images::remove(const void* owner) {
  std::unique_lock lock(mutex_);
  const auto node = images_.extract(owner);
  std::erase_if(
      parts_, [&](const auto& part) { return part.first == owner || part.second.owner == owner; });
  lock.unlock();
  if (node) {
    for (const auto& [architecture, source] : node.mapped().sources) {
      source->mark_unloaded();
    }
  }
}

void Images::add_part(const void* part, const void* owner, CUcontext context) {
  const std::scoped_lock lock(mutex_);
  parts_[part] = {owner, context};
}

void Images::remove_context(CUcontext context) {
  std::unique_lock lock(mutex_);
  std::erase_if(parts_, [&](const auto& part) { return part.second.context == context; });
  std::vector<const void*> modules;
  for (const auto& [owner, image] : images_) {
    if (image.context == context) {
      modules.push_back(owner);
    }
  }
  lock.unlock();
  for (const void* module : modules) {
    remove(module);
  }
}

const void* Images::owner_of(CUfunction function) {
  CUmodule module = nullptr;
  cuda::driver().cuFuncGetModule(&module, function);
  const std::scoped_lock lock(mutex_);
  if (images_.contains(module)) {
    return module;
  }
  const auto found = parts_.contains(function) ? parts_.find(function) : parts_.find(module);
  return found != parts_.end() ? found->second.owner : module;
}

std::shared_ptr<cuda::Source> Images::source_of(const void* owner, std::uint32_t architecture) {
  const std::scoped_lock lock(mutex_);
  const auto found = images_.find(owner);
  if (found == images_.end()) {
    return nullptr;
  }
  std::shared_ptr<cuda::Source>& source = found->second.sources[architecture];
  if (!source) {
    source = std::make_shared<cuda::Source>(std::bind_front(found->second.read_ptx, architecture));
  }
  return source;
}

}  // namespace ringlane::interpose
