// Kernels and their implementations.
#include "atmi/kernel.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdarg>

#include "atmi/cpu_task.hpp"
#include "atmi/runtime.hpp"

namespace ringlane::atmi {
namespace {

KernelDefinition define(int argument_count, const size_t* argument_sizes) {
  const auto sizes = array_of(argument_sizes, argument_count, "the list of sizes");
  std::size_t room = kMaxArgumentBytes;
  for (const std::size_t size : sizes) {
    if (size == 0 || size > room) {
      refuse("an argument cannot have {} bytes; give each at least 1, and all at most {}", size,
             kMaxArgumentBytes);
    }
    room -= size;
  }
  return {.argument_sizes = {sizes.begin(), sizes.end()}, .implementations = {}};
}

Implementation on_gpu(Runtime& runtime, const KernelDefinition& kernel, const char* name,
                      unsigned id) {
  Implementation made{.id = id, .gpu_name = not_null(name, "the kernel's name")};
  const auto has_it = [&](Gpu& gpu) { return kernel.find_on(gpu, made) != nullptr; };
  if (std::ranges::none_of(runtime.gpus(), has_it)) {
    refuse("no module has a kernel '{}'; register its module first", name);
  }
  return made;
}

Implementation on_cpu(const KernelDefinition& kernel, atmi_generic_fp function, unsigned id) {
  if (kernel.argument_sizes.size() > kMaxCpuArguments) {
    refuse("a CPU implementation takes at most {} arguments, not {}; pass a struct",
           kMaxCpuArguments, kernel.argument_sizes.size());
  }
  return {.id = id, .cpu_function = not_null(function, "the function")};
}

}  // namespace

const Implementation& KernelDefinition::choose(int id, atmi_devtype_t types) const {
  for (const Implementation& each : implementations) {
    if (id == -1 ? (each.type() & types) != 0 : each.id == static_cast<unsigned>(id)) {
      return each;
    }
  }
  if (id != -1) {
    refuse("kernel {} has no implementation with the id {}", handle, id);
  }
  refuse("kernel {} has no implementation for a place of type {}; add one, or change the place",
         handle, static_cast<int>(types));
}

compat::KernelPtr KernelDefinition::find_on(Gpu& gpu, const Implementation& implementation) const {
  compat::KernelPtr kernel = gpu.find_kernel(implementation.gpu_name);
  if (kernel && !std::ranges::equal(argument_sizes, kernel->info().parameters, {}, {},
                                    &Parameter::size_bytes)) {
    std::vector<std::size_t> sizes;
    std::ranges::transform(kernel->info().parameters, std::back_inserter(sizes),
                           &Parameter::size_bytes);
    refuse("'{}' takes arguments of ({}) bytes, but the kernel was created with ({})",
           implementation.gpu_name, fmt::join(sizes, ", "), fmt::join(argument_sizes, ", "));
  }
  return kernel;
}

atmi_kernel_t KernelTable::add(KernelDefinition definition) {
  const std::scoped_lock lock(mutex_);
  definition.handle = ++last_handle_;
  kernels_[last_handle_] = std::make_shared<KernelDefinition>(std::move(definition));
  return {last_handle_};
}

void KernelTable::add_implementation(atmi_kernel_t kernel, Implementation implementation) {
  const std::scoped_lock lock(mutex_);
  auto changed = std::make_shared<KernelDefinition>(*entry(kernel));
  if (std::ranges::count(changed->implementations, implementation.id, &Implementation::id) != 0) {
    refuse("kernel {} has an implementation with the id {} already", kernel.handle,
           implementation.id);
  }
  changed->implementations.push_back(std::move(implementation));
  entry(kernel) = std::move(changed);
}

KernelTable::Pointer KernelTable::at(atmi_kernel_t kernel) {
  const std::scoped_lock lock(mutex_);
  return entry(kernel);
}

void KernelTable::remove(atmi_kernel_t kernel) {
  const std::scoped_lock lock(mutex_);
  entry(kernel);
  kernels_.erase(kernel.handle);
}

KernelTable::Pointer& KernelTable::entry(atmi_kernel_t kernel) {
  const auto found = kernels_.find(kernel.handle);
  if (found == kernels_.end()) {
    refuse("{} is no kernel, or it was released", kernel.handle);
  }
  return found->second;
}

extern "C" {

atmi_status_t atmi_kernel_create(atmi_kernel_t* kernel, int argument_count,
                                 const size_t* argument_sizes, int implementation_count, ...) {
  std::va_list pairs;
  va_start(pairs, implementation_count);
  const atmi_status_t status = with_runtime(__func__, [&](Runtime& runtime) {
    not_null(kernel, "the kernel");
    KernelDefinition made = define(argument_count, argument_sizes);
    for (int id = 0; id < implementation_count; ++id) {
      const int type = va_arg(pairs, int);
      if (type == ATMI_DEVTYPE_CPU) {
        made.implementations.push_back(on_cpu(made, va_arg(pairs, atmi_generic_fp), id));
      } else if (type == ATMI_DEVTYPE_GPU) {
        made.implementations.push_back(on_gpu(runtime, made, va_arg(pairs, const char*), id));
      } else {
        refuse("implementation {} is of type {}; give ATMI_DEVTYPE_CPU or ATMI_DEVTYPE_GPU", id,
               type);
      }
    }
    *kernel = runtime.kernels.add(std::move(made));
  });
  va_end(pairs);
  return status;
}

atmi_status_t atmi_kernel_create_empty(atmi_kernel_t* kernel, int argument_count,
                                       const size_t* argument_sizes) {
  return atmi_kernel_create(kernel, argument_count, argument_sizes, 0);
}

atmi_status_t atmi_kernel_add_gpu_impl(atmi_kernel_t kernel, const char* name, unsigned int id) {
  return with_runtime(__func__, [&](Runtime& runtime) {
    runtime.kernels.add_implementation(kernel,
                                       on_gpu(runtime, *runtime.kernels.at(kernel), name, id));
  });
}

atmi_status_t atmi_kernel_add_cpu_impl(atmi_kernel_t kernel, atmi_generic_fp function,
                                       unsigned int id) {
  return with_runtime(__func__, [&](Runtime& runtime) {
    runtime.kernels.add_implementation(kernel, on_cpu(*runtime.kernels.at(kernel), function, id));
  });
}

atmi_status_t atmi_kernel_release(atmi_kernel_t kernel) {
  return with_runtime(__func__, [&](Runtime& runtime) {
    // ATMI waits here, and programs then free what those tasks used.
    if (!in_cpu_task()) {
      runtime.scheduler.drain(runtime.kernels.at(kernel)->handle);
    }
    runtime.kernels.remove(kernel);
  });
}

}  // extern "C"
}  // namespace ringlane::atmi
