#include "base/library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <ringlane/error.hpp>
#include <utility>

namespace ringlane {
namespace {

void* open_library(const std::string& file) { return dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL); }

}  // namespace

SharedLibrary::SharedLibrary(void* handle, std::string remedy)
    : handle_(handle), remedy_(std::move(remedy)) {}

SharedLibrary::SharedLibrary(const std::string& file, std::string remedy)
    : SharedLibrary(open_library(file), std::move(remedy)) {
  if (handle_ == nullptr) {
    throw Error(ErrorCode::unsupported, fmt::format("cannot load {}; {}", dlerror(), remedy_));
  }
}

std::optional<SharedLibrary> SharedLibrary::try_load(const std::string& file, std::string remedy) {
  void* handle = open_library(file);
  return handle == nullptr ? std::nullopt : std::optional(SharedLibrary(handle, std::move(remedy)));
}

std::filesystem::path SharedLibrary::path() const {
  const link_map* map = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return std::filesystem::weakly_canonical(map->l_name);
}

void SharedLibrary::unload() const { dlclose(handle_); }

void* SharedLibrary::find_symbol(const char* name) const { return dlsym(handle_, name); }

void* SharedLibrary::get_symbol(const char* name) const {
  void* address = find_symbol(name);
  if (address == nullptr) {
    throw Error(ErrorCode::unsupported,
                fmt::format("'{}' lacks {}; {}", path().string(), name, remedy_));
  }
  return address;
}

}  // namespace ringlane
