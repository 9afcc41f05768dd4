#pragma once

#include <array>
#include <ringlane/device/stream_abi.hpp>
#include <vector>

#include "stream/output_guards.hpp"
#include "stream/plan.hpp"
#include "stream/slot_array.hpp"

namespace ringlane::stream::detail {

/// The memory of the pages that are on their way. Each has a *slot*, with its record, its stages'
/// outputs and, in a ring that this process fills, the page itself.
class PageMemory {
 public:
  /// `plan` must outlive it. With `is_external`, the pages are in another's ring.
  PageMemory(const Device& device, const Options& options, const Plan& plan, std::size_t slots,
             bool is_external);

  [[nodiscard]] std::size_t slots() const { return slots_; }
  [[nodiscard]] const SlotArray& pages() const { return pages_; }
  /// The pages again, if stages read them from device memory.
  [[nodiscard]] const SlotArray& fetched() const { return fetched_; }
  [[nodiscard]] const SlotArray& records() const { return records_; }
  /// An abi::GridSum for each step.
  [[nodiscard]] const SlotArray& grid_sums() const { return grid_sums_; }
  [[nodiscard]] const SlotArray& output(std::size_t step) const { return outputs_[step]; }
  [[nodiscard]] abi::PageRecord& record(std::size_t slot) const {
    return *reinterpret_cast<abi::PageRecord*>(records_.on_host(slot).data());
  }

  // The rest is for the thread that delivers results, once the slot's tasks have ended.

  /// Fills in what the stages made of the page. It stays valid until the next call, or recycle().
  void describe(std::size_t slot, Result& result);
  /// Readies the slot for another page.
  void recycle(std::size_t slot) const;
  [[nodiscard]] OutputGuards& guards() { return guards_; }

 private:
  void allocate_outputs(const Device& device, Memory results);
  void allocate_ring(const Device& device, const Options& options);
  [[nodiscard]] SlotArray allocate(const Device& device, std::size_t bytes, std::size_t alignment,
                                   Memory memory) const;

  const Plan& plan_;
  std::size_t slots_;
  bool wants_replies_;
  bool stages_write_records_;
  SlotArray pages_;
  SlotArray fetched_;
  SlotArray records_;
  SlotArray grid_sums_;
  std::vector<SlotArray> outputs_;
  OutputGuards guards_;
  // Written for each page, so it is kept away from what producers read.
  alignas(64) std::array<std::span<const std::byte>, kMaxStages> observations_{};
};

}  // namespace ringlane::stream::detail
