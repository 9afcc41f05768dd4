#include <fmt/core.h>

#include <algorithm>

#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane {
namespace detail {
namespace {

std::string without_spaces(std::string_view name) {
  std::string compact(name);
  std::erase(compact, ' ');
  return compact;
}

std::string list_of(const std::vector<std::string>& names) {
  constexpr std::size_t kMaxNamed = 40;
  std::string list;
  for (const std::string& name : std::span(names).first(std::min(names.size(), kMaxNamed))) {
    list += fmt::format("{}'{}'", list.empty() ? "" : ", ", name);
  }
  if (names.size() > kMaxNamed) {
    list += fmt::format(" and {} more", names.size() - kMaxNamed);
  }
  return list.empty() ? "none" : list;
}

Kernel handle_of(const std::shared_ptr<ProgramState>& program, const KernelState& kernel) {
  Kernel handle;
  Access::pointer(handle) = {program, &kernel};
  return handle;
}

}  // namespace

const KernelState& KernelState::implementation_for(const DeviceState& device) const {
  for (const Kernel& implementation : implementations) {
    if (const KernelState& state = *Access::pointer(implementation);
        &state.program->device() == &device) {
      return state;
    }
  }
  throw Error(
      ErrorCode::invalid_argument,
      fmt::format("kernel '{}' was compiled for another Device; compile it for this one ({}) "
                  "too, and join the two with Kernel::combine",
                  info().name, device.info.id));
}

std::shared_ptr<const KernelState> KernelState::share() const {
  return {program->shared_from_this(), this};
}

std::shared_ptr<ProgramState> make_program(DeviceState& device, std::unique_ptr<Module> module) {
  auto program = make_resource<ProgramState>(device.shared_from_this());
  program->module = std::move(module);
  const std::span<const LoadedKernel> loaded = program->module->kernels();
  program->kernels = std::vector<KernelState>(loaded.size());

  const std::scoped_lock lock(device.programs_mutex);
  for (std::size_t index = 0; index < loaded.size(); ++index) {
    const KernelInfo& info = loaded[index].info;
    KernelState& kernel = program->kernels[index];
    kernel.program = program.get();
    kernel.loaded = &loaded[index];
    kernel.name = &device.names.try_emplace(info.name, std::make_shared<std::string>(info.name))
                       .first->second;
    for (const Parameter& parameter : info.parameters) {
      kernel.argument_bytes =
          std::max(kernel.argument_bytes, parameter.offset_bytes + parameter.size_bytes);
    }
  }
  std::erase_if(device.programs, [](const auto& known) { return known.expired(); });
  device.programs.push_back(program);
  return program;
}

std::vector<KernelReport> report_of(const ProgramState& program) {
  std::vector<KernelReport> rows;
  for (const KernelState& kernel : program.kernels) {
    for (std::size_t index = 0; index < kReasons; ++index) {
      const auto reason = static_cast<Reason>(index);
      if (const u64 tasks = kernel.tasks(reason).count(); tasks != 0) {
        rows.push_back({kernel.info().name, path_of(reason),
                        program.device().backend->explain(*kernel.loaded, reason), tasks});
      }
    }
  }
  return rows;
}

}  // namespace detail

using detail::Access;
using detail::KernelState;

Kernel Kernel::combine(const std::vector<Kernel>& implementations) {
  auto state = std::make_shared<KernelState>();
  const auto add = [&](const Kernel& kernel) {
    for (const Kernel& other : state->implementations) {
      if (&other.state_->program->device() == &kernel.state_->program->device()) {
        throw Error(
            ErrorCode::invalid_argument,
            fmt::format("kernels '{}' and '{}' are for the same Device; combine one for each",
                        other.info().name, kernel.info().name));
      }
    }
    state->implementations.push_back(kernel);
  };
  for (const Kernel& kernel : implementations) {
    if (const KernelState& given = Access::state(kernel, "Kernel"); given.program != nullptr) {
      add(kernel);
    } else {
      std::ranges::for_each(given.implementations, add);
    }
  }
  if (state->implementations.empty()) {
    throw Error(ErrorCode::invalid_argument,
                "Kernel::combine was given no kernels; give it one or more");
  }
  state->loaded = state->implementations.front().state_->loaded;
  Kernel combined;
  combined.state_ = std::move(state);
  return combined;
}

const KernelInfo& Kernel::info() const { return Access::state(*this, "Kernel").info(); }

Kernel Program::kernel(std::string_view name) const {
  const std::string wanted = detail::without_spaces(name);
  std::vector<std::string> names;
  std::vector<std::string> symbols;
  const KernelState* found = nullptr;
  for (const KernelState& kernel : Access::state(*this, "Program").kernels) {
    if (kernel.info().symbol == name) {
      return detail::handle_of(state_, kernel);
    }
    names.push_back(kernel.info().name);
    if (detail::without_spaces(kernel.info().name) == wanted) {
      found = &kernel;
      symbols.push_back(kernel.info().symbol);
    }
  }
  if (symbols.size() > 1) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("kernel '{}' is overloaded; ask for one of the symbols {}", name,
                            detail::list_of(symbols)));
  }
  if (found == nullptr) {
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("the program has no kernel '{}'; it has {}{}", name, detail::list_of(names),
                    name.ends_with('>') ? "; name a template's instance in "
                                          "CompileOptions::instantiate"
                                        : ""));
  }
  return detail::handle_of(state_, *found);
}

std::vector<Kernel> Program::kernels() const {
  std::vector<Kernel> handles;
  for (const KernelState& kernel : Access::state(*this, "Program").kernels) {
    handles.push_back(detail::handle_of(state_, kernel));
  }
  return handles;
}

Buffer Program::variable(std::string_view name) const {
  detail::ProgramState& program = Access::state(*this, "Program");
  const auto known = std::ranges::find(program.variables, name, &detail::VariableSymbol::name);
  const std::span<std::byte> memory = program.module->variable(
      known != program.variables.end() ? known->symbol : std::string(name));
  if (memory.empty()) {
    std::vector<std::string> names;
    std::ranges::transform(program.variables, std::back_inserter(names),
                           &detail::VariableSymbol::name);
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("the program has no __device__ or __constant__ variable '{}'; it has {}", name,
                    detail::list_of(names)));
  }
  detail::DeviceState& device = program.device();
  auto buffer = detail::make_resource<detail::BufferState>(device.shared_from_this());
  buffer->size_bytes = memory.size();
  buffer->address = memory.data();
  buffer->host_address = device.info.capabilities.host_memory ? memory.data() : nullptr;
  buffer->keeper = program.shared_from_this();
  buffer->whole = &program;
  return Access::buffer(detail::hand_out(state_, std::move(buffer)), memory.size());
}

const std::string& Program::log() const { return Access::state(*this, "Program").log; }

std::string_view to_string(Path path) {
  constexpr std::array<std::string_view, 3> kNames{"auto", "resident", "launch"};
  return kNames.at(static_cast<std::size_t>(path));
}

}  // namespace ringlane
