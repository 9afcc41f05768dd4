// NVRTC, loaded at run time so that one binary works with or without the CUDA toolkit.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/library.hpp"
#include "compile/nvrtc/versions.hpp"

namespace ringlane::nvrtc {

struct Request {
  std::string source;
  std::string name;
  std::map<std::string, std::string> headers;
  std::vector<std::string> options;
  std::vector<std::string> expressions;  ///< Names of kernels, to instantiate and to mangle.
};

struct Output {
  bool succeeded = false;
  std::string log;
  std::string ptx;
  std::string cubin;                 ///< Assembled from `ptx`. Empty for a virtual architecture.
  std::vector<std::string> symbols;  ///< One for each of Request::expressions.
};

/// Safe to use from any thread.
class Library {
 public:
  /// The one that RINGLANE_NVRTC names, else the best for the installed driver. It is loaded once,
  /// and for good. Throws Error (unsupported), which says what to install, if there is none.
  static const Library& get();

  /// Loads the best of these files: one whose PTX the driver reads, then one that has all of CUDA's
  /// headers, then the first. Throws as get() does.
  static Library choose(const std::vector<std::string>& candidates,
                        std::optional<CudaVersion> driver);

  /// Throws Error (unsupported) unless it is NVRTC 12 or later.
  Library(SharedLibrary library, std::optional<CudaVersion> driver);

  [[nodiscard]] Output compile(const Request& request) const;

  [[nodiscard]] CudaVersion version() const { return version_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  /// Of CUDA's headers. Empty if none were installed beside the library.
  [[nodiscard]] const std::vector<std::string>& include_directories() const { return includes_; }
  /// False with only some of NVIDIA's wheels, as PyTorch installs them.
  [[nodiscard]] bool has_all_headers() const;
  /// Ascending, as 90 for sm_90.
  [[nodiscard]] std::vector<int> architectures() const;
  /// What too_new_for_driver() says of this NVRTC.
  [[nodiscard]] const std::optional<std::string>& too_new() const { return too_new_; }

 private:
  template <class... Arguments>
  int call(const char* function, Arguments... arguments) const;
  template <class... Arguments>
  void check(const char* function, Arguments... arguments) const;
  std::string fetch(void* program, const std::string& product) const;
  void load_builtins() const;

  SharedLibrary library_;
  CudaVersion version_;
  std::string path_;
  std::vector<std::string> includes_;
  std::optional<std::string> too_new_;
};

}  // namespace ringlane::nvrtc
