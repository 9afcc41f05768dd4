#include "stream/hdf5_plugin.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <filesystem>

#include "base/library.hpp"

namespace ringlane::stream::detail {
namespace {

std::filesystem::path find_plugin() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&find_plugin), &own);
  std::error_code unknown;
  return std::filesystem::absolute(own.dli_fname, unknown).replace_filename("libringlane-hdf5.so");
}

// Found as the library is loaded, since its path may be relative to the folder of that moment.
const std::filesystem::path kPluginPath = find_plugin();

}  // namespace

const io::Hdf5Library& load_hdf5(const std::string& path) {
  const SharedLibrary plugin(
      kPluginPath,
      fmt::format("'{}' needs HDF5; install libhdf5-dev, and build ringlane again", path));
  return *plugin.get<decltype(io::ringlane_hdf5_1)>("ringlane_hdf5_1")();
}

}  // namespace ringlane::stream::detail
