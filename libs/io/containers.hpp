// File formats that wrap their data, so that taking them as raw bytes would give garbage.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/byte_reader.hpp"

namespace ringlane::io {

struct Container {
  std::string_view name;
  std::vector<const char*> extensions;
  std::vector<std::string_view> signatures;  ///< Each has at least 4 bytes, so data rarely does.
  std::string_view advice;                   ///< How to stream one, if it is not read.
};

inline constexpr std::string_view kNpy = "NumPy";
inline constexpr std::string_view kHdf5 = "HDF5";
/// The advice for an archive or a compression.
inline constexpr std::string_view kUnpack = "unpack it";

/// What the name's extension promises, or null.
const Container* container_named(const std::string& path);

/// By the first 512 bytes alone, or null.
const Container* container_starting(std::string_view bytes);

/// By the first bytes, or else by the name. It waits for no more of a pipe's bytes than it must.
const Container* container_in(ByteReader& reader);

}  // namespace ringlane::io
