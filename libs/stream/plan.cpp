#include "stream/plan.hpp"

#include <algorithm>

#include "stream/kernels.hpp"
#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

void check_head(const KernelInfo& info, bool cuda) {
  using Kind = Parameter::Kind;
  bool fits = info.parameters.size() >= kHeadParameters;
  for (std::size_t index = 0; fits && index < kHeadParameters; ++index) {
    const Parameter& parameter = info.parameters[index];
    const bool is_address = index == 0 || index == kHeadParameters - 1;
    const bool untyped = parameter.kind == Kind::integer || parameter.kind == Kind::unknown;
    const bool whole =
        parameter.kind == Kind::signed_integer || parameter.kind == Kind::unsigned_integer;
    fits = parameter.size_bytes == sizeof(std::uint64_t) &&
           (untyped || (is_address ? parameter.kind == Kind::pointer : whole));
  }
  if (!fits) {
    refuse("kernel '{}' is no stage: its parameters must start with ({})", info.name,
           cuda ? "const unsigned char* page, unsigned long long bytes, "
                  "unsigned long long sequence, unsigned char* out"
                : "__global const uchar* page, ulong bytes, ulong sequence, __global uchar* out");
  }
}

void check_blocks(const Stage& stage, bool has_port) {
  constexpr std::int64_t kMaxBlocks = 0xffff;
  const Dim3& grid = stage.launch.grid;
  if (!has_port || !stage.independent || !stage.fills_out || grid != Dim3(grid.x) || grid.x < 1 ||
      grid.x > kMaxBlocks) {
    refuse(
        "stage '{}': block_bytes needs a PageRef, independent, fills_out and a grid of up to "
        "{} x 1 x 1",
        stage.kernel.info().name, kMaxBlocks);
  }
}

std::optional<std::size_t> find_port(const KernelInfo& info, bool shared_addresses) {
  const auto port = std::ranges::find_if(info.parameters, is_page_ref);
  if (port == info.parameters.end()) {
    return std::nullopt;
  }
  if ((port->kind == Parameter::Kind::pointer) == shared_addresses) {
    refuse("stage '{}': declare its PageRef as {}", info.name,
           shared_addresses ? "a value, not a pointer" : "__global PageRef*");
  }
  return port - info.parameters.begin();
}

Stage copy_stage(const Device& device, std::size_t bytes) {
  const Kernel copy = copy_kernel(device);
  return {.kernel = copy,
          .launch = sweep_launch(device, copy, bytes),
          .out_bytes = bytes,
          .independent = true,
          .fills_out = true,
          .guard_out = false};
}

}  // namespace

Plan::Plan(const Device& device, const Options& options, bool copies_page)
    : stages(options.stages.size()) {
  if (stages > kMaxStages) {
    refuse("stream: {} stages are too many; use at most {}", stages, kMaxStages);
  }
  const Capabilities& capabilities = device.capabilities();
  const std::size_t page_bytes = options.shape.page_bytes;
  for (const Stage& stage : options.stages) {
    add(stage, capabilities, page_bytes);
  }
  // An output that a stage reads stays on the device. If the host wants it too, it is copied.
  if (last_output && options.results == Memory::host && !capabilities.host_memory &&
      steps.back().input == last_output) {
    add(copy_stage(device, steps[*last_output].stage.out_bytes), capabilities, page_bytes);
  }
  if (copies_page) {
    const std::optional<std::size_t> result = last_output;
    page_copy = steps.size();
    add(copy_stage(device, page_bytes), capabilities, page_bytes);
    steps.back().stage.observer = true;
    steps.back().input.reset();
    last_output = result;
  }
}

void Plan::add(const Stage& stage, const Capabilities& capabilities, std::size_t page_bytes) {
  const KernelInfo& info = stage.kernel.info();
  check_head(info, capabilities.cuda_source);
  if (stage.out_bytes > kMaxPageBytes) {
    refuse("stage '{}': an output of {} bytes is too large; use at most {}", info.name,
           stage.out_bytes, kMaxPageBytes);
  }
  Step step{.stage = stage, .port = find_port(info, capabilities.shared_addresses)};
  step.stage.constants.clear();
  step.stage.launch.acquire = Fence::system;
  step.stage.launch.release = Fence::system;
  if (!steps.empty()) {
    const Step& before = steps.back();
    const bool feeds = before.stage.out_bytes != 0 && !before.stage.observer;
    step.input = feeds ? steps.size() - 1 : before.input;
    step.may_be_skipped = before.may_be_skipped || before.may_reject();
  }
  if (stage.block_bytes != 0) {
    check_blocks(stage, step.port.has_value());
    step.in_pieces = capabilities.shared_addresses && can_split(step, page_bytes);
  }
  if (stage.out_bytes != 0 && !(stage.observer && step.input)) {
    last_output = steps.size();
  }
  steps.push_back(std::move(step));
}

/// Whether it is known which of the step's blocks each part of a page lets start.
bool Plan::can_split(const Step& step, std::size_t page_bytes) const {
  const Step* before = step.input ? &steps[*step.input] : nullptr;
  const std::size_t bytes = before != nullptr ? before->stage.out_bytes : page_bytes;
  return !step.may_be_skipped && bytes % step.blocks() == 0 &&
         bytes / step.blocks() == step.stage.block_bytes &&
         (before == nullptr || (before->in_pieces && bytes % before->blocks() == 0));
}

std::size_t Plan::blocks_within(const Step& step, std::size_t page_bytes) const {
  if (!step.in_pieces || page_bytes == 0) {
    return 0;
  }
  if (!step.input) {
    return page_bytes / step.stage.block_bytes;
  }
  const Step& before = steps[*step.input];
  const std::size_t each = before.stage.out_bytes / before.blocks();
  return blocks_within(before, page_bytes) * each / step.stage.block_bytes;
}

}  // namespace ringlane::stream::detail
