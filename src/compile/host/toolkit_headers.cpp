#include "compile/host/toolkit_headers.hpp"

#include <fmt/core.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <utility>

#include "compile/host/translator.hpp"
#include "compile/source.hpp"

namespace ringlane::host {
namespace {

/// The starts of the names of well-known headers, and what to call them.
constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kGpuLibraries{{
    {"cub/", "CUB"},
    {"thrust/", "Thrust"},
    {"mma.h", "tensor core operations"},
    {"curand_kernel.h", "cuRAND"},
    {"cuda_bf16.h", "bfloat16"},
}};

/// The name by which a file of the toolkit is included. Debian puts the toolkit's headers among all
/// others, so a file must also be NVIDIA's.
std::optional<std::string> toolkit_name(const std::filesystem::path& file) {
  constexpr std::size_t kLicenceBytes = 2048;
  std::string start(kLicenceBytes, '\0');
  std::ifstream(file).read(start.data(), kLicenceBytes);
  std::error_code ignored;
  for (auto folder = file.parent_path();
       start.find("NVIDIA") != std::string::npos && folder.has_relative_path();
       folder = folder.parent_path()) {
    if (folder.filename() == "cccl" ||
        std::filesystem::exists(folder / "cuda_runtime_api.h", ignored)) {
      return file.lexically_relative(folder);
    }
  }
  return std::nullopt;
}

/// The file in "FILE:1:2: error: ..." or "In file included from FILE:1,".
std::string_view file_in(std::string_view line) {
  const std::size_t start = line.find('/');
  return start < line.find(':') ? line.substr(start, line.find(':') - start) : std::string_view();
}

}  // namespace

std::optional<std::string> explain_toolkit_header(std::string_view log, std::string_view source) {
  const std::size_t error = log.find("error: ");
  if (error == std::string_view::npos) {
    return std::nullopt;
  }
  const std::vector<std::string_view> lines = detail::split(log.substr(0, error), '\n');
  std::optional<std::string> header =
      lines.empty() ? std::nullopt : toolkit_name(file_in(lines.back()));
  // Of the headers that led there, name the one that the source includes.
  for (std::size_t index = 0; header && index < lines.size(); ++index) {
    const std::optional<std::string> name = toolkit_name(file_in(lines[index]));
    if (name && source.find(*name) != std::string_view::npos) {
      header = name;
      break;
    }
  }

  std::string_view missing = log.substr(error + std::string_view("error: ").size());
  missing.remove_prefix(missing.starts_with('\'') ? 1 : 0);
  for (const auto& [start, library] : kGpuLibraries) {
    if (header ? header->starts_with(start) : missing.starts_with(start)) {
      return cannot_run(library);
    }
  }
  if (header) {
    return cannot_run(fmt::format("what the CUDA toolkit's header <{}> declares", *header));
  }
  return std::nullopt;
}

}  // namespace ringlane::host
