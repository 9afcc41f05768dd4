#include "compile/nvrtc/library.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <ringlane/error.hpp>
#include <utility>

#include "compile/nvrtc/search.hpp"

namespace ringlane::nvrtc {
namespace {

// Values of nvrtcResult. nvrtc.h is not included, so that this builds without the toolkit.
constexpr int kSuccess = 0;
constexpr int kOutOfMemory = 1;

constexpr CudaVersion kOldest{12, 0};
constexpr const char* kRemedy = "set RINGLANE_NVRTC to the libnvrtc.so of CUDA 12 or 13";

[[noreturn]] void refuse_missing(std::optional<CudaVersion> driver) {
  const std::string toolkit =
      driver ? "up to " + driver->text() + ", as the driver is" : "12 or 13";
  throw Error(
      ErrorCode::unsupported,
      fmt::format("compiling CUDA C++ for a GPU needs NVRTC, and none that suits was found; "
                  "install a CUDA toolkit {} (in Python: pip install 'ringlane[cu{}]'), or "
                  "set RINGLANE_NVRTC to a libnvrtc.so",
                  toolkit, driver && driver->major <= 12 ? 12 : 13));
}

}  // namespace

/// Every NVRTC function returns an nvrtcResult. The arguments must have its exact types.
template <class... Arguments>
int Library::call(const char* function, Arguments... arguments) const {
  return library_.get<int(Arguments...)>(function)(arguments...);
}

template <class... Arguments>
void Library::check(const char* function, Arguments... arguments) const {
  if (const int result = call(function, arguments...); result != kSuccess) {
    throw Error(result == kOutOfMemory ? ErrorCode::out_of_memory : ErrorCode::system,
                fmt::format("{} failed with nvrtcResult {}", function, result));
  }
}

const Library& Library::get() {
  static const Library library = [] {
    const std::optional<CudaVersion> driver = installed_driver();
    const char* named = std::getenv("RINGLANE_NVRTC");
    // A driver loads nothing from a toolkit with a later major version.
    Library chosen = named != nullptr && *named != '\0'
                         ? Library(SharedLibrary(named, kRemedy), driver)
                         : choose(find_candidates(driver ? driver->major : INT_MAX), driver);
    chosen.load_builtins();
    return chosen;
  }();
  return library;
}

Library Library::choose(const std::vector<std::string>& candidates,
                        std::optional<CudaVersion> driver) {
  const auto merit = [](const Library& each) {
    return std::pair(!each.too_new_, each.has_all_headers());
  };
  std::optional<Library> best;
  for (const std::string& candidate : candidates) {
    std::optional<SharedLibrary> loaded = SharedLibrary::try_load(candidate, kRemedy);
    if (!loaded) {
      continue;
    }
    std::optional<Library> other(std::in_place, std::move(*loaded), driver);
    if (!best || merit(*other) > merit(*best)) {
      std::swap(best, other);
    }
    if (other) {
      other->library_.unload();  // Or other code that asks for NVRTC by name would get this one.
    }
    if (merit(*best) == std::pair(true, true)) {
      break;
    }
  }
  if (!best) {
    refuse_missing(driver);
  }
  return std::move(*best);
}

Library::Library(SharedLibrary library, std::optional<CudaVersion> driver)
    : library_(std::move(library)),
      path_(library_.path()),
      includes_(find_include_directories(library_.path().parent_path())) {
  check("nvrtcVersion", &version_.major, &version_.minor);
  if (version_ < kOldest) {
    throw Error(ErrorCode::unsupported,
                fmt::format("'{}' is NVRTC {}; {}", path_, version_.text(), kRemedy));
  }
  if (driver) {
    too_new_ = too_new_for_driver(version_, *driver);
  }
}

bool Library::has_all_headers() const {
  const auto has = [this](const char* header) {
    return std::ranges::any_of(includes_, [&](const std::filesystem::path& folder) {
      std::error_code unreadable;
      return exists(folder / header, unreadable);
    });
  };
  return has("cuda_fp16.h") && has("cuda/std/version") && has("crt/mma.h");
}

/// NVRTC opens this library by its bare name, which fails outside the loader's path unless it is
/// loaded already.
void Library::load_builtins() const {
  SharedLibrary::try_load(
      library_.path().replace_filename("libnvrtc-builtins.so." + version_.text()));
}

std::vector<int> Library::architectures() const {
  int count = 0;
  check("nvrtcGetNumSupportedArchs", &count);
  std::vector<int> numbers(static_cast<std::size_t>(count));
  check("nvrtcGetSupportedArchs", numbers.data());
  return numbers;
}

std::string Library::fetch(void* program, const std::string& product) const {
  std::size_t size = 0;
  check(("nvrtcGet" + product + "Size").c_str(), program, &size);
  std::string bytes(size, '\0');
  if (size != 0) {
    check(("nvrtcGet" + product).c_str(), program, bytes.data());
  }
  return bytes;
}

Output Library::compile(const Request& request) const {
  std::vector<const char*> header_names;
  std::vector<const char*> header_texts;
  for (const auto& [name, text] : request.headers) {
    header_names.push_back(name.c_str());
    header_texts.push_back(text.c_str());
  }
  std::vector<const char*> options;
  options.reserve(request.options.size());
  for (const std::string& option : request.options) {
    options.push_back(option.c_str());
  }

  void* program = nullptr;
  check("nvrtcCreateProgram", &program, request.source.c_str(), request.name.c_str(),
        static_cast<int>(header_names.size()), header_texts.data(), header_names.data());
  const auto destroy = [this](void* finished) { call("nvrtcDestroyProgram", &finished); };
  const std::unique_ptr<void, decltype(destroy)> owner(program, destroy);
  for (const std::string& expression : request.expressions) {
    check("nvrtcAddNameExpression", program, expression.c_str());
  }

  const int result =
      call("nvrtcCompileProgram", program, static_cast<int>(options.size()), options.data());
  Output output;
  output.succeeded = result == kSuccess;
  output.log = fetch(program, "ProgramLog");
  std::erase(output.log, '\0');
  if (!output.succeeded) {
    if (output.log.empty()) {
      output.log = fmt::format("nvrtcCompileProgram failed with nvrtcResult {}", result);
    }
    return output;
  }

  output.ptx = fetch(program, "PTX");
  std::erase(output.ptx, '\0');
  output.cubin = fetch(program, "CUBIN");
  for (const std::string& expression : request.expressions) {
    const char* symbol = nullptr;
    check("nvrtcGetLoweredName", program, expression.c_str(), &symbol);
    output.symbols.emplace_back(symbol);
  }
  return output;
}

}  // namespace ringlane::nvrtc
