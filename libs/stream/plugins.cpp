#include "stream/plugins.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <filesystem>

namespace ringlane::stream::detail {
namespace {

std::filesystem::path find_own_folder() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&find_own_folder), &own);
  std::error_code unknown;
  return std::filesystem::absolute(own.dli_fname, unknown).parent_path();
}

// Found as the library is loaded, since its path may be relative to the folder of that moment.
const std::filesystem::path kOwnFolder = find_own_folder();

}  // namespace

SharedLibrary load_plugin(const std::string& file, const std::string& remedy) {
  return {kOwnFolder / file, remedy};
}

const io::Hdf5Library& load_hdf5(const std::string& path) {
  const SharedLibrary plugin = load_plugin(
      "libringlane-hdf5.so",
      fmt::format("'{}' needs HDF5; install libhdf5-dev, and build ringlane again", path));
  return *plugin.get<decltype(io::ringlane_hdf5_1)>("ringlane_hdf5_1")();
}

}  // namespace ringlane::stream::detail
