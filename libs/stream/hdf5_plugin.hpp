#pragma once

#include <string>

#include "io/hdf5.hpp"

namespace ringlane::stream::detail {

/// Loads the plug-in from beside this library. Throws Error, about `path`, if it cannot.
const io::Hdf5Library& load_hdf5(const std::string& path);

}  // namespace ringlane::stream::detail
