#include "stream/fetcher.hpp"

#include <algorithm>

#include "stream/kernels.hpp"

namespace ringlane::stream::detail {
namespace {

std::size_t pages_in_a_batch(const Device& device, const Options& options, const Plan& plan,
                             const PageMemory& memory) {
  constexpr std::size_t kBatchBytes = std::size_t{256} << 10U;
  constexpr std::size_t kMinPages = 8;
  constexpr std::size_t kMaxPages = 64;
  constexpr std::size_t kMinBatchesInRing = 8;
  const bool reads_over_bus = device.capabilities().shared_addresses &&
                              !device.capabilities().host_memory && !memory.pages().empty() &&
                              memory.fetched().empty() && !plan.steps.empty();
  const bool is_serial =
      std::ranges::none_of(plan.steps, [](const Step& step) { return step.stage.independent; });
  // A batch may wait for its last pages, which a reply should not.
  if (!reads_over_bus || !is_serial || options.memory || options.replies) {
    return 0;
  }
  const std::size_t pages = std::min(
      {kBatchBytes / memory.pages().stride(), memory.slots() / kMinBatchesInRing, kMaxPages});
  return pages < kMinPages ? 0 : pages;
}

}  // namespace

Fetcher::Fetcher(const Device& device, const Options& options, const Plan& plan,
                 const PageMemory& memory)
    : device_(device),
      memory_(memory),
      batch_pages_(pages_in_a_batch(device, options, plan, memory)) {
  if (device.capabilities().shared_addresses && !plan.steps.empty()) {
    copy_ = copy_kernel(device);
  }
  if (batch_pages_ != 0) {
    const SlotArray& pages = memory.pages();
    batch_ = {device.allocate(batch_pages_ * pages.stride()), pages.stride(), pages.bytes()};
  }
}

Task Fetcher::fetch(const Queue& queue, std::size_t slot, std::size_t begin,
                    std::size_t end) const {
  return copy(queue, {&memory_.fetched(), slot}, {&memory_.pages(), slot}, begin, end - begin);
}

void Fetcher::fetch_batch(const Queue& queue, std::span<PageInput> pages) const {
  copy(queue, {&batch_, 0}, pages.front().data, 0, pages.size() * batch_.stride());
  for (std::size_t index = 0; index < pages.size(); ++index) {
    pages[index].data = {&batch_, index};
  }
}

void Fetcher::warm_up(const Queue& queue) const {
  if (device_.capabilities().shared_addresses && queue.options().keep_warm) {
    queue.submit(copy_, sweep_launch(device_, copy_, 0), nullptr, 0, 0, nullptr);
  }
}

Task Fetcher::copy(const Queue& queue, const Place& to, const Place& from, std::size_t offset,
                   std::size_t bytes) const {
  // Queue::copy would end the resident run for the copy engine, which pays only from this size on.
  constexpr std::size_t kCopyEngineBytes = std::size_t{4} << 20U;
  if (!device_.capabilities().shared_addresses || bytes >= kCopyEngineBytes) {
    return queue.copy(to.view(bytes, offset), from.view(bytes, offset));
  }
  return queue.submit(copy_, sweep_launch(device_, copy_, bytes), from.on_device() + offset, bytes,
                      0, to.on_device() + offset);
}

}  // namespace ringlane::stream::detail
