#include "compile/nvrtc/search.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <utility>

#include "compile/source.hpp"

namespace ringlane::nvrtc {
namespace {

bool is_there(const std::filesystem::path& path) {
  std::error_code unreadable;
  return std::filesystem::exists(path, unreadable);
}

/// The folders that may hold the library, best first. An empty one stands for the loader's path.
std::vector<std::filesystem::path> library_folders() {
  std::vector<std::filesystem::path> folders;
  const auto add_root = [&](const std::filesystem::path& root) {
    // A toolkit, a conda environment, and NVIDIA's wheels of CUDA 13 and 12 in a site-packages.
    for (const char* layout : {"lib64", "lib", "nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"}) {
      folders.push_back(root / layout);
    }
  };
  const auto add_roots_in = [&](const char* variable) {
    const char* roots = std::getenv(variable);
    for (const std::string_view root : detail::split(roots != nullptr ? roots : "", ':')) {
      if (!root.empty()) {
        add_root(root);
      }
    }
  };

  add_roots_in("CUDA_HOME");
  add_roots_in("CUDA_PATH");
  add_roots_in("RINGLANE_NVRTC_PATH");
  add_roots_in("CONDA_PREFIX");
  folders.emplace_back();
#ifdef RINGLANE_CUDA_LIBRARY_DIR
  folders.emplace_back(RINGLANE_CUDA_LIBRARY_DIR);
#endif
  add_root("/usr/local/cuda");
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator("/usr/local", absent)) {
    if (entry.path().filename().string().starts_with("cuda-")) {
      add_root(entry.path());
    }
  }
  return folders;
}

}  // namespace

std::vector<std::string> find_candidates(int newest_major) {
  std::vector<std::string> candidates;
  for (const std::filesystem::path& folder : library_folders()) {
    for (const int major : {13, 12}) {
      const std::filesystem::path file = folder / fmt::format("libnvrtc.so.{}", major);
      if (major <= newest_major && (folder.empty() || is_there(file))) {
        candidates.push_back(file);
      }
    }
  }
  return candidates;
}

std::vector<std::string> find_include_directories(const std::filesystem::path& library_folder) {
  // Each folder, from the library's, with a file that proves it.
  const std::pair<const char*, const char*> layouts[] = {
      {"../include", "cuda_fp16.h"},                    // NVIDIA's toolkit, conda, CUDA 13's wheels
      {"../include/cccl", "cub/config.cuh"},            // The same, from CUDA 13
      {"../../include", "cuda_fp16.h"},                 // Debian and Ubuntu
      {"../../cuda_runtime/include", "cuda_fp16.h"},    // CUDA 12's wheels
      {"../../cuda_cccl/include", "cuda/std/version"},  // Likewise
      {"../../cuda_nvcc/include", "crt/mma.h"},         // Likewise
  };
  std::vector<std::string> found;
  for (const auto& [relative, proof] : layouts) {
    const std::filesystem::path folder = (library_folder / relative).lexically_normal();
    if (is_there(folder / proof)) {
      found.push_back(folder);
    }
  }
  return found;
}

}  // namespace ringlane::nvrtc
