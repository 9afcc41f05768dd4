#include "support/fixture.hpp"

#include <map>
#include <stdexcept>

#include "embedded/device_api_cu.hpp"
#include "embedded/tasks_cl.hpp"
#include "embedded/tasks_cu.hpp"

namespace ringlane::test {
namespace {

struct SharedDevice {
  Device device;
  std::map<const char*, Program> programs;  // By the address of their source.
};

// Only the main thread uses it.
std::map<std::string, SharedDevice> shared_devices;

SharedDevice& share(const std::string& id) {
  if (!shared_devices.contains(id)) {
    shared_devices.emplace(id, SharedDevice{Device::open(id), {}});
  }
  return shared_devices.at(id);
}

Program compile_exactly(const Device& device, std::string_view source) {
  if (device.capabilities().opencl_source) {
    return device.compile(source, {.name = "source.cl"});  // A pragma does it.
  }
  return device.compile(source, {.compiler_options = {"--fmad=false"}});
}

std::string_view tasks_source(const Device& device) {
  return for_device(device, embedded::tasks_cu(), embedded::tasks_cl());
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Target& target) {
  constexpr std::array kSuffixes{"", "_resident", "_launch", "_mixed"};
  std::string device = target.device_id + (target.peer_id.empty() ? "" : "_and_" + target.peer_id);
  std::erase(device, ':');
  return out << device << kSuffixes.at(static_cast<std::size_t>(target.paths));
}

std::vector<Target> each_device() {
  std::vector<Target> targets;
  for (const DeviceInfo& info : Device::list()) {
    targets.push_back({info.id});
  }
  return targets;
}

std::vector<Target> each_path() {
  std::vector<Target> targets;
  for (const DeviceInfo& info : Device::list()) {
    if (!info.capabilities.resident_kernels) {
      targets.push_back({info.id});
      continue;
    }
    for (const Paths paths : {Paths::automatic, Paths::resident, Paths::launch, Paths::mixed}) {
      targets.push_back({info.id, paths});
    }
  }
  return targets;
}

std::vector<Target> each_pair() {
  std::vector<Target> targets;
  for (const Target& first : each_device()) {
    for (const Target& second : each_device()) {
      if (first.device_id != second.device_id || first.device_id == "cpu") {
        targets.push_back({.device_id = first.device_id, .peer_id = second.device_id});
      }
    }
  }
  return targets;
}

std::string_view for_device(const Device& device, std::string_view cuda, std::string_view opencl) {
  return device.capabilities().opencl_source ? opencl : cuda;
}

std::string answer_source(const Device& device, std::string_view value) {
  std::string source(for_device(device, "__global__ void answer(", "kernel void answer(global "));
  return source.append("long* out) { *out = ").append(value).append("; }\n");
}

Path resident_on(const Device& device) {
  return device.capabilities().resident_kernels ? Path::resident : Path::automatic;
}

Program compile_tasks(const Device& device) {
  return compile_exactly(device, tasks_source(device));
}

void close_devices() { shared_devices.clear(); }

Buffer zeros(const Device& device, std::size_t count, Memory memory) {
  Buffer buffer = device.allocate(count * sizeof(u64), memory);
  buffer.fill(u64{0});
  return buffer;
}

Words read_words(const Buffer& buffer) {
  Words words(buffer.size_bytes() / sizeof(u64));
  buffer.download(std::span{words});
  return words;
}

u64 read_word(const Buffer& buffer) { return read_words(buffer).at(0); }

u64 after_steps(u64 count) {
  u64 state = 0;
  for (u64 value = 0; value < count; ++value) {
    state = state * 31 + value;
  }
  return state;
}

TaskOptions behind(const Signal& gate) { return {.waits = {gate.at_least(1)}}; }

TaskOptions after(const Task& task) { return {.after = {task}}; }

std::function<void()> thrower(const std::string& cause) {
  return [cause] { throw std::domain_error(cause); };
}

const Device& Conformance::device() { return share(GetParam().device_id).device; }

Device Conformance::open(const DeviceOptions& options) {
  return Device::open(GetParam().device_id, options);
}

const Program& Conformance::program(std::string_view source) {
  SharedDevice& shared = share(GetParam().device_id);
  if (!shared.programs.contains(source.data())) {
    shared.programs.emplace(source.data(), compile_exactly(shared.device, source));
  }
  return shared.programs.at(source.data());
}

Kernel Conformance::kernel(std::string_view name) {
  return program(tasks_source(device())).kernel(name);
}

Kernel Conformance::api_kernel(std::string_view name) {
  return program(embedded::device_api_cu()).kernel(name);
}

Buffer Conformance::words(std::size_t count, Memory memory) {
  return zeros(device(), count, memory);
}

Queue Conformance::ordered(const std::string& name) { return device().make_queue({.name = name}); }

Queue Conformance::unordered(const std::string& name) {
  return device().make_queue({.name = name, .ordered = false});
}

Launch Conformance::shape(Dim3 grid, Dim3 block) {
  // A set bit is a launch. Each path has runs of one to five tasks, and the first two differ.
  constexpr std::uint32_t kMix = 0b1111'0000'0111'0100'0110'0010'1100'1010;
  Launch launch{.grid = grid, .block = block};
  const Paths paths = GetParam().paths;
  if (paths == Paths::mixed) {
    const unsigned turn = shapes_.fetch_add(1, std::memory_order_relaxed) % 32;
    launch.path = (kMix >> turn & 1) != 0 ? Path::launch : Path::resident;
  } else if (paths != Paths::automatic) {
    launch.path = paths == Paths::launch ? Path::launch : Path::resident;
  }
  return launch;
}

u64 Conformance::sized_if_resident(u64 usual, u64 full) {
  return sized(usual, GetParam().paths == Paths::resident ? full : usual);
}

}  // namespace ringlane::test
