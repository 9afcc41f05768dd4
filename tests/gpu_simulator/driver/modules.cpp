// Modules and libraries, and their kernels and variables. Loading is lazy, and waits for all work.
#include <algorithm>

#include "driver/images.hpp"

struct CUlib_st {
  simulator::Image image;
  std::map<std::string, CUkernel> kernels{};
  std::map<simulator::u64, CUmodule> modules{};  // By the id of their context.
};

struct CUkern_st {
  CUlibrary library;
  std::string name;
};

namespace simulator {
namespace {

CUmodule load_module(const Image& image, const JitOptions& options = {}) {
  CUctx_st& context = current();
  const std::shared_ptr<const Program> program = image.link(options);
  quiesce(context);
  CUmodule module = create(CUmod_st{&current(), program}, &context);
  for (const Function& kernel : program->functions) {
    if (kernel.is_kernel && !module->functions.contains(kernel.name)) {
      module->functions[kernel.name] = create(CUfunc_st{&kernel, module}, &context);
    }
  }
  return module;
}

void unload_module(CUmodule module) {
  quiesce(*checked(module).context);
  for (const auto& [name, function] : checked(module).functions) {
    destroy(function);
  }
  destroy(module);
}

CUmodule module_of(CUlibrary library) {
  if (!checked(library).modules.contains(current().id)) {
    CUmodule module = load_module(library->image);
    if (!checked(library).modules.emplace(current().id, module).second) {
      unload_module(module);  // Another thread was first.
    }
  }
  return library->modules.at(current().id);
}

template <class Map>
auto& named(Map& map, const char* name) {
  const auto found = map.find(name);
  require(found != map.end(), CUDA_ERROR_NOT_FOUND);
  return found->second;
}

void find_variable(CUdeviceptr* address, size_t* size_bytes, CUmodule module, const char* name) {
  current();
  const Range& range = named(checked(module).program->variables, name).range;
  offer(address, range.address);
  offer(size_bytes, range.size_bytes);
}

CUfunction as_function(CUkernel kernel) { return reinterpret_cast<CUfunction>(&checked(kernel)); }

void describe_parameter(const Function& kernel, size_t index, size_t* offset, size_t* size_bytes) {
  require(index < kernel.signature.parameters.size());
  give(offset, kernel.signature.parameters[index].offset);
  offer(size_bytes, kernel.signature.parameters[index].size_bytes);
}

void set_attribute(CUfunc_st& function, CUfunction_attribute which, int value) {
  require(which >= CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  require(which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
          u32(value) <= kMaxSharedBytes - function.kernel->shared_bytes);
  function.settings[which] = value;
}

}  // namespace

CUfunc_st& function_of(CUfunction handle) {
  if (handles<CUkern_st>.contains(handle)) {
    const auto* kernel = reinterpret_cast<CUkernel>(handle);
    return *module_of(kernel->library)->functions.at(kernel->name);
  }
  return checked(handle);
}

CUfunc_st& loaded(CUfunction handle) {
  CUfunc_st& function = function_of(handle);
  require(function.module->context == &current(), CUDA_ERROR_INVALID_HANDLE);
  if (!function.is_loaded) {
    quiesce(current());
    checked(&function).is_loaded = true;
  }
  return function;
}

int attribute_of(const CUfunc_st& function, CUfunction_attribute which) {
  const Function& kernel = *function.kernel;
  if (function.settings.contains(which)) {
    return function.settings.at(which);
  }
  switch (which) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: {
      // Each quarter of a multiprocessor has its own registers.
      const u32 warps = kMultiprocessor.registers / Resources::of_block(kernel, 1, 0).registers;
      return std::min({kMaxBlockThreads, kernel.max_threads, warps / 4 * 4 * kWarpSize});
    }
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
      return kernel.shared_bytes;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
      return kernel.local_bytes;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return kernel.registers;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
      return kernel.target;
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return kArchitecture;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return kDefaultSharedBytes - kernel.shared_bytes;
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
      return kernel.required_cluster.value_or(
          Dim{})[which - CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH];
    default:
      return 0;
  }
}

void destroy_modules(CUcontext context) { destroy_all_in<CUfunc_st, CUmod_st>(context); }

DRIVER_CALL(cuModuleLoadData, CUmodule* module, const void* image) {
  give(module, load_module(Image::read(image)));
}

DRIVER_CALL(cuModuleLoadDataEx, CUmodule* module, const void* image, unsigned count,
            CUjit_option* keys, void** values) {
  give(module, load_module(Image::read(image), {count, keys, values}));
}

DRIVER_CALL(cuModuleUnload, CUmodule module) {
  current();
  unload_module(module);
}

DRIVER_CALL(cuModuleGetFunction, CUfunction* function, CUmodule module, const char* name) {
  give(function, &loaded(named(checked(module).functions, name)));
}

DRIVER_CALL(cuModuleGetGlobal, CUdeviceptr* address, size_t* size, CUmodule module,
            const char* name) {
  find_variable(address, size, module, name);
}

DRIVER_CALL(cuModuleGetFunctionCount, unsigned* count, CUmodule module) {
  give(count, checked(module).functions.size());
}

DRIVER_CALL(cuModuleEnumerateFunctions, CUfunction* functions, unsigned count, CUmodule module) {
  for (auto each = checked(module).functions.begin();
       each != module->functions.end() && count-- > 0; ++each) {
    *functions++ = each->second;
  }
}

DRIVER_CALL(cuFuncLoad, CUfunction function) { loaded(&checked(function)); }
DRIVER_CALL(cuFuncGetModule, CUmodule* module, CUfunction function) {
  give(module, checked(function).module);
}
DRIVER_CALL(cuFuncGetName, const char** name, CUfunction function) {
  give(name, checked(function).kernel->name.c_str());
}

DRIVER_CALL(cuFuncGetParamInfo, CUfunction function, size_t index, size_t* offset, size_t* size) {
  describe_parameter(*checked(function).kernel, index, offset, size);
}

DRIVER_CALL(cuFuncGetAttribute, int* value, CUfunction_attribute which, CUfunction function) {
  give(value, attribute_of(checked(function), which));
}

DRIVER_CALL(cuFuncSetAttribute, CUfunction function, CUfunction_attribute which, int value) {
  set_attribute(checked(function), which, value);
}

DRIVER_CALL(cuLibraryLoadData, CUlibrary* library, const void* code, CUjit_option* keys,
            void** values, unsigned count, CUlibraryOption*, void**, unsigned) {
  check_device(0);
  const JitOptions options(count, keys, values);
  Image image = Image::read(code);
  image.max_registers = image.max_registers != 0 ? image.max_registers : options.max_registers;
  const std::shared_ptr<const Program> program = image.link(options);
  give(library, create(CUlib_st{image}));
  for (const Function& kernel : program->functions) {
    if (kernel.is_kernel) {
      (*library)->kernels[kernel.name] = create(CUkern_st{*library, kernel.name});
    }
  }
}

DRIVER_CALL(cuLibraryUnload, CUlibrary library) {
  for (const auto& [id, module] : checked(library).modules) {
    if (handles<CUmod_st>.contains(module) && module->context->id == id) {
      unload_module(module);
    }
  }
  for (const auto& [name, kernel] : library->kernels) {
    destroy(kernel);
  }
  destroy(library);
}

DRIVER_CALL(cuLibraryGetKernel, CUkernel* kernel, CUlibrary library, const char* name) {
  give(kernel, named(checked(library).kernels, name));
}

DRIVER_CALL(cuLibraryGetModule, CUmodule* module, CUlibrary library) {
  give(module, module_of(library));
}

DRIVER_CALL(cuLibraryGetGlobal, CUdeviceptr* address, size_t* size, CUlibrary library,
            const char* name) {
  find_variable(address, size, module_of(library), name);
}

DRIVER_CALL(cuKernelGetFunction, CUfunction* function, CUkernel kernel) {
  give(function, &loaded(as_function(kernel)));
}
DRIVER_CALL(cuKernelGetLibrary, CUlibrary* library, CUkernel kernel) {
  give(library, checked(kernel).library);
}
DRIVER_CALL(cuKernelGetName, const char** name, CUkernel kernel) {
  give(name, checked(kernel).name.c_str());
}

DRIVER_CALL(cuKernelGetParamInfo, CUkernel kernel, size_t index, size_t* offset, size_t* size) {
  describe_parameter(*function_of(as_function(kernel)).kernel, index, offset, size);
}

DRIVER_CALL(cuKernelGetAttribute, int* value, CUfunction_attribute which, CUkernel kernel,
            CUdevice) {
  give(value, attribute_of(function_of(as_function(kernel)), which));
}

DRIVER_CALL(cuKernelSetAttribute, CUfunction_attribute which, int value, CUkernel kernel,
            CUdevice) {
  set_attribute(function_of(as_function(kernel)), which, value);
}

}  // namespace simulator
