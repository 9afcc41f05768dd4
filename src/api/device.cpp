// Making things on an open device.
#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "base/shared_word.hpp"
#include "graph/graph_state.hpp"
#include "runtime/access.hpp"
#include "runtime/device_state.hpp"
#include "runtime/diagnosis.hpp"
#include "runtime/transfer.hpp"

namespace ringlane {

using detail::Access;
using detail::DeviceState;
using Owner = std::shared_ptr<detail::DeviceOwner>;

namespace {

DeviceState& state_of(const Owner& owner) {
  if (!owner) {
    detail::refuse_empty("Device");
  }
  owner->state->check_process();
  return *owner->state;
}

[[noreturn]] void refuse(const DeviceState& device, const std::string& why) {
  throw Error(ErrorCode::invalid_argument, fmt::format("{}: {}", device.info.id, why));
}

Program load_image(const Owner& owner, const detail::Image& image) {
  DeviceState& device = state_of(owner);
  if (!detail::suits(image, device.info.target)) {
    refuse(device,
           fmt::format("this binary is for {}; compile it for {}",
                       image.target.empty() ? "a CUDA GPU" : image.target, device.info.target));
  }
  device.reclaimer.sweep();  // Programs that are gone need not be linked again.
  auto program = detail::make_program(device, device.backend->load(image));
  program->variables = image.variables;
  program->log = image.log;
  Program handle;
  Access::pointer(handle) = detail::hand_out(owner, std::move(program));
  return handle;
}

/// What a signal has in device memory.
struct SignalBlock {
  abi::SignalPort port;
  std::uint64_t word;
  std::uint64_t lock;
};

std::shared_ptr<detail::SignalState> new_signal(const Owner& owner, const std::string& name) {
  static std::atomic<std::uint64_t> count{0};
  auto signal = detail::make_resource<detail::SignalState>(state_of(owner).shared_from_this());
  signal->name = name.empty() ? fmt::format("signal {}", ++count) : name;
  if (DeviceState& device = signal->device(); device.info.capabilities.device_side_waits) {
    signal->device_block = device.device_pool.allocate(sizeof(SignalBlock));
  }
  return signal;
}

/// `word` is where kernels see `host_word`.
void house_on_host(detail::SignalState& signal, std::uint64_t* host_word, void* word) {
  DeviceState& device = signal.device();
  signal.host_word = host_word;
  signal.port.word = static_cast<std::uint64_t*>(word);
  if (device.info.capabilities.native_streams) {  // Such a device shares no atomics with the host.
    signal.port.outbox = device.messages.outbox();
    signal.port.remote = std::bit_cast<std::uint64_t>(&signal);
  }
}

Signal publish(const Owner& owner, std::shared_ptr<detail::SignalState> signal,
               std::uint64_t initial = 0) {
  if (DeviceState& device = signal->device(); device.info.capabilities.device_side_waits) {
    const SignalBlock block{signal->port, initial, 0};
    device.backend->copy(signal->device_block.as<void>(), &block, sizeof block);
  }
  Signal handle;
  Access::pointer(handle) = detail::hand_out(owner, std::move(signal));
  return handle;
}

/// For a mapping that the back end is about to make.
std::shared_ptr<detail::BufferState> new_bus_buffer(const Owner& owner, std::size_t size_bytes) {
  DeviceState& device = state_of(owner);
  detail::require(device, &Capabilities::bus_memory, "bus_memory",
                  "reach a board by DirectGMA; wrap a mapping of the board's memory instead");
  if (size_bytes == 0 || size_bytes > device.info.memory_bytes) {
    refuse(device, fmt::format("{} bytes cannot be on the bus; ask for 1 to {}", size_bytes,
                               device.info.memory_bytes));
  }
  device.reclaimer.sweep();  // A driver maps an address only once, and has little room on the bus.
  return detail::make_resource<detail::BufferState>(owner->state);
}

}  // namespace

const DeviceInfo& Device::info() const { return state_of(owner_).info; }

std::uint32_t Device::workers() const { return state_of(owner_).backend->workers(); }

Buffer Device::allocate(std::size_t size_bytes, Memory memory) const {
  DeviceState& device = state_of(owner_);
  constexpr std::size_t kAlignment = 256;
  detail::BlockPool& pool = memory == Memory::host ? device.host_pool : device.device_pool;
  // Under a sanitizer, the host's own allocator should see the exact size.
  const bool on_host = device.info.capabilities.host_memory;
  const std::size_t padded = std::max(size_bytes, on_host ? 1 : kAlignment);
  auto buffer = detail::make_resource<detail::BufferState>(owner_->state);
  try {
    buffer->block = pool.allocate(padded);
  } catch (const Error&) {
    device.reclaimer.sweep();
    buffer->block = pool.allocate(padded);
  }
  buffer->size_bytes = size_bytes;
  buffer->address = buffer->block.as<std::byte>();
  buffer->host_address = memory == Memory::host || on_host ? buffer->address : nullptr;
  buffer->memory = memory;
  if (memory == Memory::host && !device.info.capabilities.shared_addresses) {
    buffer->keeper = device.backend->map(buffer->address, size_bytes).pin;  // For bare pointers.
  }
  return Access::buffer(detail::hand_out(owner_, std::move(buffer)), size_bytes);
}

Buffer Device::wrap(void* pointer, std::size_t size_bytes, std::shared_ptr<void> owner) const {
  DeviceState& device = state_of(owner_);
  if (size_bytes == 0) {
    return {};
  }
  if (pointer == nullptr) {
    refuse(device, fmt::format("a null pointer cannot be wrapped as {} bytes", size_bytes));
  }
  device.reclaimer.sweep();  // So that an earlier pinning of the same address is gone.
  detail::Backend::Mapping mapping = device.backend->map(pointer, size_bytes);
  auto buffer = detail::make_resource<detail::BufferState>(owner_->state);
  buffer->size_bytes = size_bytes;
  buffer->address = static_cast<std::byte*>(mapping.address);
  buffer->host_address =
      mapping.memory == Memory::host ? static_cast<std::byte*>(pointer) : nullptr;
  buffer->memory = mapping.memory;
  buffer->keeper = detail::hand_out(std::move(owner), std::move(mapping.pin));
  return Access::buffer(detail::hand_out(owner_, std::move(buffer)), size_bytes);
}

BusMemory Device::allocate_on_bus(std::size_t size_bytes) const {
  auto buffer = new_bus_buffer(owner_, size_bytes);
  detail::Backend::BusMapping bus = buffer->device().backend->allocate_on_bus(size_bytes);
  buffer->address = static_cast<std::byte*>(bus.mapping.address);
  buffer->keeper = std::move(bus.mapping.pin);
  auto marker = new_signal(owner_, fmt::format("marker at {:#x}", bus.marker_address));
  house_on_host(*marker, bus.marker, bus.marker);
  marker->keeper = buffer;
  marker->is_external = true;
  return {.buffer = Access::buffer(detail::hand_out(owner_, std::move(buffer)), size_bytes),
          .address = bus.address,
          .marker_address = bus.marker_address,
          .marker = publish(owner_, std::move(marker))};
}

Buffer Device::wrap_on_bus(std::uint64_t address, std::size_t size_bytes) const {
  auto buffer = new_bus_buffer(owner_, size_bytes);
  detail::Backend::Mapping mapping = buffer->device().backend->map_on_bus(address, size_bytes);
  buffer->address = static_cast<std::byte*>(mapping.address);
  buffer->keeper = std::move(mapping.pin);
  buffer->write_only = true;
  return Access::buffer(detail::hand_out(owner_, std::move(buffer)), size_bytes);
}

Program Device::compile(std::string_view source, const CompileOptions& options) const {
  return load_image(owner_, detail::compile_image(source, info().target, options));
}

Program Device::compile_file(const std::string& path, const CompileOptions& options) const {
  return load_image(owner_, detail::compile_image_file(path, info().target, options));
}

Program Device::load(std::string_view bytes) const {
  return load_image(owner_, detail::read_image_for(bytes, info().target));
}

Queue Device::make_queue(const QueueOptions& options) const {
  DeviceState& device = state_of(owner_);
  constexpr std::size_t kMinCapacity = 64;
  constexpr std::size_t kMaxCapacity = std::size_t{1} << 20U;
  if (!std::has_single_bit(options.capacity_tasks) || options.capacity_tasks < kMinCapacity ||
      options.capacity_tasks > kMaxCapacity) {
    refuse(device, fmt::format("queue '{}' cannot have a capacity_tasks of {}; use a power of two "
                               "from {} to {}",
                               options.name, options.capacity_tasks, kMinCapacity, kMaxCapacity));
  }
  QueueOptions effective = options;
  effective.timestamps |= device.options.timestamps;
  effective.keep_warm |= device.options.dedicated;
  return Access::queue(owner_, device.make_queue(std::move(effective)));
}

Graph Device::make_graph() const {
  state_of(owner_);
  Graph graph;
  Access::pointer(graph) = std::make_unique<detail::GraphState>(owner_);
  return graph;
}

Signal Device::make_signal(const SignalOptions& options) const {
  auto signal = new_signal(owner_, options.name);
  DeviceState& device = signal->device();
  signal->host_block = device.host_pool.allocate(sizeof(std::uint64_t));
  auto* host_word = signal->host_block.as<std::uint64_t>();
  *host_word = options.initial;
  if (options.home == SignalHome::host || !device.info.capabilities.native_streams) {
    house_on_host(*signal, host_word, host_word);
  } else {
    auto* block = signal->device_block.as<SignalBlock>();
    signal->host_is_home = false;
    signal->host_word = host_word;
    signal->port = {&block->word, nullptr, std::bit_cast<std::uint64_t>(host_word), &block->lock};
  }
  return publish(owner_, std::move(signal), options.initial);
}

Signal Device::open_shared_signal(const std::string& name) const {
  const std::shared_ptr<std::uint64_t> word = detail::open_shared_word(name);
  auto signal = new_signal(owner_, name);
  detail::Backend::Mapping mapping = signal->device().backend->map(word.get(), sizeof *word);
  house_on_host(*signal, word.get(), mapping.address);
  signal->is_external = true;
  signal->keeper = detail::hand_out(word, std::move(mapping.pin));
  return publish(owner_, std::move(signal));
}

void Device::remove_shared_signal(const std::string& name) { detail::remove_shared_word(name); }

Signal Device::watch(const Buffer& word) const {
  const DeviceState& device = state_of(owner_);
  const detail::Region region = Access::region(word);
  detail::check_word(device, region, sizeof(std::uint64_t), "a watched word");
  if (region.buffer->host_address == nullptr) {
    detail::require(device, &Capabilities::shared_addresses, "shared_addresses",
                    "watch its own memory; watch a word of Memory::host");
  }
  auto signal = new_signal(owner_, fmt::format("word at {}", static_cast<void*>(region.address())));
  if (std::byte* host = region.buffer->host_address) {
    house_on_host(*signal, reinterpret_cast<std::uint64_t*>(host + region.offset),
                  region.address());
  } else {
    signal->host_is_home = false;
    signal->port.word = reinterpret_cast<std::uint64_t*>(region.address());
  }
  signal->is_external = true;
  signal->keeper = region.buffer;
  return publish(owner_, std::move(signal));
}

std::vector<KernelReport> Device::report() const {
  DeviceState& device = state_of(owner_);
  std::unique_lock lock(device.programs_mutex);
  const auto programs = device.programs;
  lock.unlock();
  std::vector<KernelReport> rows;
  for (const auto& known : programs) {
    if (const std::shared_ptr<detail::ProgramState> program = known.lock()) {
      std::ranges::move(detail::report_of(*program), std::back_inserter(rows));
    }
  }
  return rows;
}

std::string Device::dump() const {
  constexpr std::size_t kMaxTasks = 10'000;
  return detail::dump(state_of(owner_), kMaxTasks);
}

bool Device::parked() const { return state_of(owner_).backend->parked(); }

ClockReading Device::read_clock() const { return state_of(owner_).clock.read(); }

TraceSummary Device::write_trace(const std::string& path) const {
  DeviceState& device = state_of(owner_);
  device.collect_times();
  return device.trace.write(path, fmt::format("{} ({})", device.info.id, device.info.name));
}

}  // namespace ringlane
