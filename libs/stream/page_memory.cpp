#include "stream/page_memory.hpp"

#include <algorithm>

#include "stream/support.hpp"

namespace ringlane::stream::detail {
namespace {

std::size_t alignment_in(const Device& device, Memory memory, std::size_t alignment) {
  // A GPU's OpenCL takes a view of its memory in place only if it starts on a multiple of this.
  constexpr std::size_t kViewAlignment = 512;
  return !device.capabilities().shared_addresses && memory == Memory::device ? kViewAlignment
                                                                             : alignment;
}

}  // namespace

PageMemory::PageMemory(const Device& device, const Options& options, const Plan& plan,
                       std::size_t slots, bool is_external)
    : plan_(plan),
      slots_(slots),
      wants_replies_(options.replies.has_value()),
      stages_write_records_(wants_replies_ || std::ranges::any_of(plan.steps, &Step::may_reject)) {
  allocate_outputs(device, options.results);
  const std::size_t mask_bytes = round_up(options.shape.packets_per_page, 64) / 8;
  records_ = allocate(device, sizeof(abi::PageRecord) + mask_bytes + options.shape.header_bytes,
                      alignof(abi::PageRecord), Memory::host);
  if (device.capabilities().shared_addresses) {
    grid_sums_ = allocate(device, plan.steps.size() * sizeof(abi::GridSum), sizeof(abi::GridSum),
                          Memory::device);
  }
  if (!is_external) {
    allocate_ring(device, options);
  }
}

void PageMemory::allocate_outputs(const Device& device, Memory results) {
  constexpr std::size_t kAlignment = 16;
  const auto is_guarded = [](const Step& step) {
    return step.stage.guard_out && step.stage.out_bytes != 0;
  };
  guards_ = OutputGuards(slots_, std::ranges::count_if(plan_.steps, is_guarded));
  for (const Step& step : plan_.steps) {
    const bool is_result = outputs_.size() == plan_.last_output && results == Memory::host;
    const Memory memory = device.capabilities().host_memory || step.stage.observer || is_result
                              ? Memory::host
                              : Memory::device;
    if (is_guarded(step)) {
      const GuardedBuffer out =
          guards_.allocate(device, step.stage, alignment_in(device, memory, kAlignment), memory);
      outputs_.emplace_back(out.strided(), out.stride_bytes(), step.stage.out_bytes);
    } else {
      outputs_.push_back(allocate(device, step.stage.out_bytes, kAlignment, memory));
    }
  }
}

void PageMemory::allocate_ring(const Device& device, const Options& options) {
  const bool is_read_whole = std::ranges::any_of(
      plan_.steps, [](const Step& step) { return !step.input && !step.in_pieces; });
  const bool fetches = options.memory ? options.memory == Memory::device && !plan_.steps.empty()
                                      : options.shape.packets_per_page > 1 && is_read_whole;
  pages_ = allocate(device, options.shape.page_bytes, kPageAlignment, Memory::host);
  if (fetches && !device.capabilities().host_memory) {
    fetched_ = allocate(device, options.shape.page_bytes, kPageAlignment, Memory::device);
  }
}

SlotArray PageMemory::allocate(const Device& device, std::size_t bytes, std::size_t alignment,
                               Memory memory) const {
  if (bytes == 0) {
    return {};
  }
  const std::size_t stride = round_up(bytes, alignment_in(device, memory, alignment));
  Buffer buffer =
      allocate_for_pages(slots_, [&] { return device.allocate(stride * slots_, memory); });
  buffer.fill(
      std::uint64_t{0});  // Also, no memory is then first touched while an instrument waits.
  return {std::move(buffer), stride, bytes};
}

void PageMemory::describe(std::size_t slot, Result& result) {
  const abi::PageRecord& page = record(slot);
  const std::uint64_t rejecter = stages_write_records_ ? page.rejected : 0;
  result.rejected = rejecter != 0;
  result.reply = wants_replies_ && page.replied_ns != 0 ? std::optional(page.reply) : std::nullopt;
  for (std::size_t index = 0; index < plan_.stages; ++index) {
    const bool was_reached = !result.rejected || index < rejecter;
    observations_[index] = plan_.steps[index].stage.observer && was_reached
                               ? outputs_[index].on_host(slot)
                               : std::span<std::byte>();
  }
  result.observations = std::span(observations_).first(plan_.stages);
  if (plan_.page_copy && !result.rejected) {
    result.page = outputs_[*plan_.page_copy].on_host(slot).first(result.bytes);
  }
  if (plan_.last_output && !result.rejected) {
    result.out = outputs_[*plan_.last_output].on_host(slot);
    result.device_out = outputs_[*plan_.last_output].on_device(slot);
  }
}

void PageMemory::recycle(std::size_t slot) const {
  for (std::size_t index = 0; index < outputs_.size(); ++index) {
    if (!plan_.steps[index].stage.fills_out) {
      std::ranges::fill(outputs_[index].on_host(slot), std::byte{0});
    }
  }
  if (stages_write_records_) {
    record(slot).rejected = 0;
    record(slot).replied_ns = 0;
  }
}

}  // namespace ringlane::stream::detail
