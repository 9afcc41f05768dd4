#pragma once

#include <ringlane/device/stream_abi.hpp>
#include <vector>

#include "stream/page_memory.hpp"
#include "stream/plan.hpp"

namespace ringlane::stream::detail {

/// A page to run the stages on.
struct PageInput {
  std::size_t slot = 0;
  Place data{};
  std::size_t bytes = 0;
  std::uint64_t sequence = 0;
  bool incomplete = false;
};

/// One step's arguments, which are kept from page to page. With Capabilities::shared_addresses a
/// page's memory is passed as addresses, and without as views of buffers.
///
/// It is written for each page, so it has cache lines of its own.
class alignas(64) StageCall {
 public:
  /// `step` and `memory` must outlive it. `port` has what the PageRefs of all pages share. Throws
  /// as set_constants() does.
  StageCall(const Device& device, const Step& step, std::size_t index, const PageMemory& memory,
            const abi::PagePort& port, std::vector<Constant> constants);
  StageCall(const StageCall&) = delete;
  StageCall& operator=(const StageCall&) = delete;

  /// Throws Error, and changes nothing, if they do not suit the kernel.
  void set_constants(std::vector<Constant> constants);

  /// Valid until the next call. `first_block` is for a piece of the grid.
  Arguments arguments_for(const PageInput& page, std::size_t first_block = 0);

 private:
  Device device_;
  const Step& step_;
  const PageMemory& memory_;
  bool takes_views_;

  // `arguments_` refers to these.
  const void* input_ = nullptr;
  std::uint64_t bytes_ = 0;
  std::uint64_t sequence_ = 0;
  void* out_ = nullptr;
  abi::PagePort port_;
  Buffer input_view_;
  Buffer out_view_;
  Buffer record_view_;
  std::vector<Constant> constants_;

  std::vector<Argument> arguments_;
};

}  // namespace ringlane::stream::detail
