// GPUs, and registering modules.
#include "atmi/gpu.hpp"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "atmi/runtime.hpp"

namespace ringlane::atmi {
namespace {

/// As much as ringlane loads.
constexpr std::uintmax_t kMaxModuleBytes = 1U << 30U;

std::string read_module(const char* path) {
  std::error_code failure;
  const std::uintmax_t size_bytes = std::filesystem::file_size(path, failure);
  if (failure || size_bytes > kMaxModuleBytes) {
    refuse("cannot read the module '{}': {}", path,
           failure ? failure.message() : "it is larger than 1 GiB");
  }
  std::string code(size_bytes, '\0');
  if (!std::ifstream(path, std::ios::binary).read(code.data(), std::ssize(code))) {
    refuse("cannot read the module '{}': {}", path, std::strerror(errno));
  }
  return code;
}

void register_module(Runtime& runtime, std::string_view code, const std::string& name,
                     atmi_platform_type_t type, const atmi_place_t& place) {
  if (type != AMDGCN) {
    refuse(
        "the module '{}' is of type {}; give AMDGCN, which stands for any code that the GPU takes",
        name, static_cast<int>(type));
  }
  if ((place.type & ATMI_DEVTYPE_GPU) == 0) {
    refuse("the module '{}' is for a place that is no GPU; CPU tasks need no module", name);
  }
  if (place.device_id != -1) {
    runtime.gpu(place.device_id).add_module(code, name);
    return;
  }
  for (Gpu& gpu : runtime.gpus()) {
    gpu.add_module(code, name);
  }
}

}  // namespace

Gpu::Gpu(DeviceInfo info, std::optional<Device> device)
    : info_(std::move(info)), device_(std::move(device)) {}

const Device& Gpu::device() {
  const std::scoped_lock lock(mutex_);
  return open();
}

const Device& Gpu::open() {
  if (!device_) {
    device_ = Device::open(info_.id);
    for (const Module& module : std::exchange(unloaded_, {})) {
      load(module.code, module.name);
    }
  }
  return *device_;
}

void Gpu::add_module(std::string_view code, const std::string& name) {
  const std::scoped_lock lock(mutex_);
  if (device_) {
    load(code, name);
  } else {
    unloaded_.push_back({std::string(code), name});
  }
}

void Gpu::load(std::string_view code, const std::string& name) {
  try {
    for (const compat::KernelPtr& kernel : compat::load_code_object(*device_, code, name)) {
      kernels_[kernel->info().name] = kernel;
      kernels_[kernel->info().symbol] = kernel;
    }
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("the module '{}' does not load on {}: {}", name, info_.id,
                                          error.what()));
  }
}

compat::KernelPtr Gpu::find_kernel(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  open();
  const auto found = kernels_.find(name);
  return found == kernels_.end() ? nullptr : found->second;
}

extern "C" {

atmi_status_t atmi_module_register_to_place(const char** paths, atmi_platform_type_t* types,
                                            int count, atmi_place_t place) {
  return with_runtime(__func__, [&](Runtime& runtime) {
    const auto* type = array_of(types, count, "the list of types").data();
    for (const char* path : array_of(paths, count, "the list of paths")) {
      register_module(runtime, read_module(not_null(path, "a path")), path, *type++, place);
    }
  });
}

atmi_status_t atmi_module_register_from_memory_to_place(void** modules, size_t* sizes,
                                                        atmi_platform_type_t* types, int count,
                                                        atmi_place_t place) {
  return with_runtime(__func__, [&](Runtime& runtime) {
    const auto* type = array_of(types, count, "the list of types").data();
    const auto* size = array_of(sizes, count, "the list of sizes").data();
    for (const void* module : array_of(modules, count, "the list of modules")) {
      const std::string_view code(static_cast<const char*>(not_null(module, "a module")), *size++);
      register_module(runtime, code, "module", *type++, place);
    }
  });
}

atmi_status_t atmi_module_register(const char** paths, atmi_platform_type_t* types, int count) {
  return atmi_module_register_to_place(paths, types, count, ATMI_PLACE_ANY_GPU(0));
}

atmi_status_t atmi_module_register_from_memory(void** modules, size_t* sizes,
                                               atmi_platform_type_t* types, int count) {
  return atmi_module_register_from_memory_to_place(modules, sizes, types, count,
                                                   ATMI_PLACE_ANY_GPU(0));
}

}  // extern "C"
}  // namespace ringlane::atmi
