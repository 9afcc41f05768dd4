// Libraries that only some streams need, and that bring a dozen others with them, are behind
// plug-ins. `ringlane exec` puts libringlane.so into other people's programs, so it links none.
#pragma once

#include <string>

#include "base/library.hpp"
#include "io/hdf5.hpp"

namespace ringlane::stream::detail {

/// Loads `file` from beside this library. Throws Error, which ends with `remedy`, if it cannot.
SharedLibrary load_plugin(const std::string& file, const std::string& remedy);

/// Throws Error, about `path`, if it cannot.
const io::Hdf5Library& load_hdf5(const std::string& path);

}  // namespace ringlane::stream::detail
