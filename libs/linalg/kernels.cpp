#include "linalg/kernels.hpp"

#include <fmt/core.h>

#include <array>
#include <ringlane/error.hpp>
#include <string>

#include "embedded/linalg_files.hpp"

namespace ringlane::linalg {
namespace {

// In the order of Source.
constexpr std::array kSourceNames{"factor",  "small", "solve", "vector",
                                  "support", "wgmma", "check", "blocks"};

/// Empty if the build did not make it.
std::string_view embedded_file(const std::string& name) {
  for (const auto& [its_name, bytes] : embedded::linalg_files()) {
    if (its_name == name) {
      return bytes;
    }
  }
  return {};
}

/// CMakeLists.txt has the same names and definitions.
std::string_view machine_code(const Module& module) {
  return embedded_file(fmt::format("{}_{}_{}.fatbin", kSourceNames.at(std::size_t(module.source)),
                                   module.scalar == Scalar::float32 ? "float" : "double",
                                   module.order == Order::column_major ? 1 : 0));
}

Program compile_module(const Device& device, const Module& module) {
  CompileOptions options{
      .name = fmt::format("{}.cu", kSourceNames.at(std::size_t(module.source))),
      .defines = {{"LINALG_REAL", module.scalar == Scalar::float32 ? "float" : "double"},
                  {"LINALG_SINGLE", module.scalar == Scalar::float32 ? "1" : "0"},
                  {"LINALG_COLUMN_MAJOR", module.order == Order::column_major ? "1" : "0"}}};
  for (const auto& [name, text] : embedded::linalg_files()) {
    if (name.ends_with(".cuh") || name.ends_with(".hpp")) {
      options.headers.emplace(name, text);
    }
  }
  return device.compile(embedded_file(options.name), options);
}

}  // namespace

Program load_module(const Device& device, const Module& module) {
  if (const std::string_view code = machine_code(module);
      !code.empty() && device.capabilities().ptx) {
    try {
      return device.load(code);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) {  // Which means that it is for other GPUs.
        throw;
      }
    }
  }
  return compile_module(device, module);
}

bool has_wgmma(const Device& device) {
  return device.info().target == "sm_90" && !machine_code({Source::wgmma, Scalar::float32}).empty();
}

std::shared_ptr<Kernels> Kernels::of(const Device& device) {
  static std::mutex mutex;
  // Kernels keep their Device open, so no other can have the address of its description meanwhile.
  static auto& shared = *new std::map<const DeviceInfo*, std::weak_ptr<Kernels>>;
  const std::scoped_lock lock(mutex);
  std::erase_if(shared, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Kernels> kernels = shared[&device.info()].lock();
  if (kernels == nullptr) {
    shared[&device.info()] = kernels = std::make_shared<Kernels>(device);
  }
  return kernels;
}

void Kernels::load(const Module& module) {
  const std::scoped_lock lock(mutex_);
  program(module);
}

const Kernel& Kernels::get(const Module& module, std::string_view name) {
  const std::scoped_lock lock(mutex_);
  const auto found = kernels_.find({module, name});
  if (found != kernels_.end()) {
    return found->second;
  }
  return kernels_.emplace(std::pair{module, name}, program(module).kernel(name)).first->second;
}

const Program& Kernels::program(const Module& module) {
  const auto found = programs_.find(module);
  if (found != programs_.end()) {
    return found->second;
  }
  return programs_.emplace(module, load_module(device_, module)).first->second;
}

}  // namespace ringlane::linalg
