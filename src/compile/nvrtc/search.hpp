// Where NVRTC and CUDA's headers are installed.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace ringlane::nvrtc {

/// The files that may be NVRTC, best first: paths that exist, and names for the dynamic loader.
/// It leaves out the major versions above `newest_major`.
std::vector<std::string> find_candidates(int newest_major);

/// The folders of CUDA's headers that were installed with the NVRTC in `library_folder`.
std::vector<std::string> find_include_directories(const std::filesystem::path& library_folder);

}  // namespace ringlane::nvrtc
