// Code object readers, executables and their symbols.
#include "hsa/executable.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ringlane/error.hpp>

#include "hsa/runtime.hpp"

namespace ringlane::hsa {
namespace {

using SymbolPtr = std::shared_ptr<Symbol>;

constexpr std::uint32_t kKernargAlignment = 16;

/// Leaves the file's position where it is.
std::string read_whole(int file) {
  struct stat facts{};
  require(fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_size > 0,
          HSA_STATUS_ERROR_INVALID_FILE);
  std::string bytes(facts.st_size, '\0');
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = pread(file, &bytes[done], bytes.size() - done, done);
    require(count > 0, HSA_STATUS_ERROR_INVALID_FILE);
    done += count;
  }
  return bytes;
}

std::vector<compat::KernelPtr> load_kernels(Agent& agent, std::string_view code) {
  constexpr hsa_status_t kIncompatible = HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS;
  const DeviceInfo& info = agent.info();
  if (agent.is_host()) {
    throw StatusError(kIncompatible, "the CPU agent runs no kernels; load them for a kernel agent");
  }
  const Device& device = agent.device();
  try {
    return compat::load_code_object(
        device, code, info.capabilities.cuda_source ? "code-object.cu" : "code-object.cl");
  } catch (const Error& error) {
    if (error.code() == ErrorCode::invalid_argument || error.code() == ErrorCode::unsupported ||
        error.code() == ErrorCode::compile_failed) {
      throw StatusError(
          compat::is_compiled(code) ? kIncompatible : HSA_STATUS_ERROR_INVALID_CODE_OBJECT,
          error.what());
    }
    throw;
  }
}

/// By the name in the binary, else by that in the source if no overload shares it. Null if none.
SymbolPtr find_symbol(std::vector<SymbolPtr> symbols, std::string_view name, const Agent* agent) {
  std::erase_if(symbols, [&](const SymbolPtr& symbol) {
    const KernelInfo& info = symbol->kernel->info();
    return &symbol->agent != agent || (info.symbol != name && info.name != name);
  });
  for (const SymbolPtr& symbol : symbols) {
    if (symbol->kernel->info().symbol == name || symbols.size() == 1) {
      return symbol;
    }
  }
  return nullptr;
}

/// A copy, so that callbacks run without the lock.
std::vector<SymbolPtr> symbols_of(Runtime& runtime, hsa_executable_t handle) {
  const std::shared_ptr<Executable> executable = runtime.executables.at(handle.handle);
  const std::scoped_lock lock(executable->mutex);
  return executable->symbols;
}

void describe_symbol(const Symbol& symbol, hsa_executable_symbol_info_t attribute, void* value) {
  const KernelInfo& info = symbol.kernel->info();
  switch (attribute) {
    case HSA_EXECUTABLE_SYMBOL_INFO_TYPE:
      return put<hsa_symbol_kind_t>(value, HSA_SYMBOL_KIND_KERNEL);
    case HSA_EXECUTABLE_SYMBOL_INFO_NAME_LENGTH:
      return put<std::uint32_t>(value, info.symbol.size());
    case HSA_EXECUTABLE_SYMBOL_INFO_NAME:
      info.symbol.copy(static_cast<char*>(value), std::string::npos);
      return;
    case HSA_EXECUTABLE_SYMBOL_INFO_MODULE_NAME:
      return;
    case HSA_EXECUTABLE_SYMBOL_INFO_AGENT:
      return put<hsa_agent_t>(value, {handle_of(&symbol.agent)});
    case HSA_EXECUTABLE_SYMBOL_INFO_LINKAGE:
      return put<hsa_symbol_linkage_t>(value, HSA_SYMBOL_LINKAGE_PROGRAM);
    case HSA_EXECUTABLE_SYMBOL_INFO_IS_DEFINITION:
      return put<bool>(value, true);
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT:
      return put<std::uint64_t>(value, symbol.frozen.load() ? handle_of(&symbol) : 0);
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE:
      return put<std::uint32_t>(value,
                                round_up(symbol.kernel->argument_bytes(), kKernargAlignment));
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_ALIGNMENT:
      return put<std::uint32_t>(value, kKernargAlignment);
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE:
      return put<std::uint32_t>(value, info.shared_bytes.value_or(0));
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK:
      return put<bool>(value, false);
    case HSA_EXECUTABLE_SYMBOL_INFO_MODULE_NAME_LENGTH:
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE:  // The device sizes stacks itself.
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_CALL_CONVENTION:
      return put<std::uint32_t>(value, 0);
    default:
      throw StatusError(HSA_STATUS_ERROR_INVALID_ARGUMENT);
  }
}

void create_executable(Runtime& runtime, hsa_profile_t profile,
                       hsa_default_float_rounding_mode_t rounding, bool frozen,
                       hsa_executable_t* handle) {
  require(handle != nullptr && (profile == HSA_PROFILE_BASE || profile == HSA_PROFILE_FULL));
  require(static_cast<unsigned>(rounding) <= HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR);
  const auto executable = std::make_shared<Executable>();
  executable->profile = profile;
  executable->rounding = rounding;
  executable->frozen = frozen;
  handle->handle = runtime.executables.add(executable);
}

}  // namespace

extern "C" {

hsa_status_t hsa_code_object_reader_create_from_memory(
    const void* code_object, size_t size, hsa_code_object_reader_t* code_object_reader) {
  return with_runtime([&](Runtime& runtime) {
    require(code_object != nullptr && size != 0 && code_object_reader != nullptr);
    code_object_reader->handle = runtime.readers.add(
        std::make_shared<std::string>(static_cast<const char*>(code_object), size));
  });
}

hsa_status_t hsa_code_object_reader_create_from_file(hsa_file_t file,
                                                     hsa_code_object_reader_t* code_object_reader) {
  return with_runtime([&](Runtime& runtime) {
    require(code_object_reader != nullptr);
    code_object_reader->handle =
        runtime.readers.add(std::make_shared<std::string>(read_whole(file)));
  });
}

hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t code_object_reader) {
  return with_runtime([&](Runtime& runtime) { runtime.readers.remove(code_object_reader.handle); });
}

hsa_status_t hsa_executable_create(hsa_profile_t profile, hsa_executable_state_t executable_state,
                                   const char* /*options*/, hsa_executable_t* executable) {
  return with_runtime([&](Runtime& runtime) {
    require(static_cast<unsigned>(executable_state) <= HSA_EXECUTABLE_STATE_FROZEN);
    create_executable(runtime, profile, HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR,
                      executable_state == HSA_EXECUTABLE_STATE_FROZEN, executable);
  });
}

// The header forbids the mode DEFAULT here, but nearly every program passes it.
hsa_status_t hsa_executable_create_alt(
    hsa_profile_t profile, hsa_default_float_rounding_mode_t default_float_rounding_mode,
    const char* /*options*/, hsa_executable_t* executable) {
  return with_runtime([&](Runtime& runtime) {
    create_executable(runtime, profile, default_float_rounding_mode, false, executable);
  });
}

hsa_status_t hsa_executable_destroy(hsa_executable_t executable) {
  return with_runtime([&](Runtime& runtime) {
    const std::shared_ptr<Executable> removed = runtime.executables.remove(executable.handle);
    const std::scoped_lock lock(removed->mutex);
    for (const SymbolPtr& symbol : removed->symbols) {
      runtime.symbols.remove(handle_of(symbol.get()));
    }
  });
}

hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t executable, hsa_agent_t agent,
                                                   hsa_code_object_reader_t code_object_reader,
                                                   const char* /*options*/,
                                                   hsa_loaded_code_object_t* loaded_code_object) {
  return with_runtime([&](Runtime& runtime) {
    const std::shared_ptr<Executable> target = runtime.executables.at(executable.handle);
    Agent& owner = runtime.agent(agent);
    const auto code = runtime.readers.at(code_object_reader.handle);
    const std::scoped_lock lock(target->mutex);
    require(!target->frozen, HSA_STATUS_ERROR_FROZEN_EXECUTABLE);
    if (target->rounding == HSA_DEFAULT_FLOAT_ROUNDING_MODE_ZERO) {
      throw StatusError(HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS,
                        "kernels round to nearest; create the executable with that mode");
    }

    const std::vector<compat::KernelPtr> kernels = load_kernels(owner, *code);
    for (const compat::KernelPtr& kernel : kernels) {
      if (find_symbol(target->symbols, kernel->info().symbol, &owner)) {
        throw StatusError(HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS,
                          fmt::format("the executable already has a kernel '{}' for {}",
                                      kernel->info().symbol, owner.info().id));
      }
    }
    for (const compat::KernelPtr& kernel : kernels) {
      runtime.symbols.add(target->symbols.emplace_back(std::make_shared<Symbol>(owner, kernel)));
    }
    if (loaded_code_object != nullptr) {
      static std::atomic<std::uint64_t> count = 0;  // No function takes such a handle.
      loaded_code_object->handle = ++count;
    }
  });
}

hsa_status_t hsa_executable_freeze(hsa_executable_t executable, const char* /*options*/) {
  return with_runtime([&](Runtime& runtime) {
    const std::shared_ptr<Executable> target = runtime.executables.at(executable.handle);
    const std::scoped_lock lock(target->mutex);
    require(!std::exchange(target->frozen, true), HSA_STATUS_ERROR_FROZEN_EXECUTABLE);
    for (const SymbolPtr& symbol : target->symbols) {
      symbol->frozen.store(true);
    }
  });
}

hsa_status_t hsa_executable_get_info(hsa_executable_t executable, hsa_executable_info_t attribute,
                                     void* value) {
  return with_runtime([&](Runtime& runtime) {
    const std::shared_ptr<Executable> target = runtime.executables.at(executable.handle);
    require(value != nullptr);
    const std::scoped_lock lock(target->mutex);
    switch (attribute) {
      case HSA_EXECUTABLE_INFO_PROFILE:
        return put<hsa_profile_t>(value, target->profile);
      case HSA_EXECUTABLE_INFO_STATE:
        return put<hsa_executable_state_t>(
            value, target->frozen ? HSA_EXECUTABLE_STATE_FROZEN : HSA_EXECUTABLE_STATE_UNFROZEN);
      case HSA_EXECUTABLE_INFO_DEFAULT_FLOAT_ROUNDING_MODE:
        return put<hsa_default_float_rounding_mode_t>(value, target->rounding);
      default:
        throw StatusError(HSA_STATUS_ERROR_INVALID_ARGUMENT);
    }
  });
}

// Loading has checked all that can be wrong.
hsa_status_t hsa_executable_validate(hsa_executable_t executable, uint32_t* result) {
  return with_runtime([&](Runtime& runtime) {
    runtime.executables.at(executable.handle);
    require(result != nullptr);
    *result = 0;
  });
}

hsa_status_t hsa_executable_validate_alt(hsa_executable_t executable, const char* /*options*/,
                                         uint32_t* result) {
  return hsa_executable_validate(executable, result);
}

hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t executable, const char* symbol_name,
                                               const hsa_agent_t* agent,
                                               hsa_executable_symbol_t* symbol) {
  return with_runtime([&](Runtime& runtime) {
    std::vector<SymbolPtr> symbols = symbols_of(runtime, executable);
    require(symbol_name != nullptr && symbol != nullptr);
    std::string_view name = symbol_name;
    // Programs written for AMD's code objects ask for the kernel's descriptor.
    if (constexpr std::string_view kDescriptor = ".kd"; name.ends_with(kDescriptor)) {
      name.remove_suffix(kDescriptor.size());
    }
    const SymbolPtr found = find_symbol(
        std::move(symbols), name, agent != nullptr ? runtime.find_agent(agent->handle) : nullptr);
    require(found != nullptr, HSA_STATUS_ERROR_INVALID_SYMBOL_NAME);
    symbol->handle = handle_of(found.get());
  });
}

hsa_status_t hsa_executable_get_symbol(hsa_executable_t executable, const char* /*module_name*/,
                                       const char* symbol_name, hsa_agent_t agent,
                                       int32_t /*call_convention*/,
                                       hsa_executable_symbol_t* symbol) {
  return hsa_executable_get_symbol_by_name(executable, symbol_name, &agent, symbol);
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t executable_symbol,
                                            hsa_executable_symbol_info_t attribute, void* value) {
  return with_runtime([&](Runtime& runtime) {
    const SymbolPtr symbol = runtime.symbols.at(executable_symbol.handle);
    require(value != nullptr);
    describe_symbol(*symbol, attribute, value);
  });
}

using SymbolCallback = hsa_status_t (*)(hsa_executable_t, hsa_executable_symbol_t, void*);
using AgentSymbolCallback = hsa_status_t (*)(hsa_executable_t, hsa_agent_t, hsa_executable_symbol_t,
                                             void*);

hsa_status_t hsa_executable_iterate_symbols(hsa_executable_t executable, SymbolCallback callback,
                                            void* data) {
  return with_runtime([&](Runtime& runtime) {
    const std::vector<SymbolPtr> symbols = symbols_of(runtime, executable);
    require(callback != nullptr);
    return iterate(symbols, [&](const SymbolPtr& symbol) {
      return callback(executable, {handle_of(symbol.get())}, data);
    });
  });
}

hsa_status_t hsa_executable_iterate_agent_symbols(hsa_executable_t executable, hsa_agent_t agent,
                                                  AgentSymbolCallback callback, void* data) {
  return with_runtime([&](Runtime& runtime) {
    const std::vector<SymbolPtr> symbols = symbols_of(runtime, executable);
    const Agent* owner = &runtime.agent(agent);
    require(callback != nullptr);
    return iterate(symbols, [&](const SymbolPtr& symbol) {
      return &symbol->agent == owner ? callback(executable, agent, {handle_of(symbol.get())}, data)
                                     : HSA_STATUS_SUCCESS;
    });
  });
}

// Every symbol is an agent's.
hsa_status_t hsa_executable_iterate_program_symbols(hsa_executable_t executable,
                                                    SymbolCallback callback, void* /*data*/) {
  return with_runtime([&](Runtime& runtime) {
    runtime.executables.at(executable.handle);
    require(callback != nullptr);
  });
}

}  // extern "C"
}  // namespace ringlane::hsa
