// What Blocks does on one kind of device.
#pragma once

#include <memory>
#include <ringlane/linalg/blocks.hpp>

#include "linalg/device/blocks_abi.hpp"

namespace ringlane::linalg::detail {

/// Its calls get an ordered queue, and checked blocks of matching shapes, none of them empty.
class BlockEngine {
 public:
  BlockEngine() = default;
  BlockEngine(const BlockEngine&) = delete;
  BlockEngine& operator=(const BlockEngine&) = delete;
  virtual ~BlockEngine() = default;

  virtual void copy(const Queue& queue, const Block& to, const Block& from,
                    const abi::Stairs& only) const = 0;
  virtual void factor(const Queue& queue, const Block& a, std::int64_t pivots_before,
                      const Buffer& info) const = 0;
  virtual void solve(const Queue& queue, const Block& b, const Block& t,
                     Triangle triangle) const = 0;
  virtual void subtract_product(const Queue& queue, const Block& c, const Block& a, const Block& b,
                                const abi::Stairs& only) const = 0;
};

/// Strips as host nodes of a graph, over OpenBLAS. For a device whose memory is the host's.
std::unique_ptr<BlockEngine> make_host_blocks(const Device& device, Scalar scalar);

/// The kernels of device/blocks.cu, or those of device/blocks.cl.
std::unique_ptr<BlockEngine> make_kernel_blocks(const Device& device, Scalar scalar);

}  // namespace ringlane::linalg::detail
