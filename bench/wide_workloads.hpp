// Chains of wide kernels, too large for the host to compute whole in a short time.
//
// The host follows one element of every block back through all the steps. Besides, each run must
// give the same bits as the first, which compares ringlane with the baselines in full.
#pragma once

#include <cstdint>

#include "measure.hpp"
#include "workloads.hpp"

namespace ringlane::bench {

/// 2,048 kernels in which each block reads what the next one wrote.
Workload neighbour_chain(const Device& device, std::uint32_t blocks);

/// 4,000 dependent kernels, drawn from seven, with 1 to 1,024 blocks.
Workload varied_chain(const Device& device);

/// A kernel of one block and one of 4,096, in turn.
Workload alternating_chain(const Device& device);

/// Kernels of 128 blocks, for a contender that reads back.
Workload read_back_chain(const Device& device);

/// Kernels that fill the device with arithmetic for 1 ms when `yardstick` runs them, between small
/// ones. Only the large kernels count as items.
Workload large_compute(const Device& device, const Contender& yardstick);

/// The `rounds` with which the arithmetic of `step` takes `time_us` when `yardstick` runs it.
std::uint32_t rounds_lasting(double time_us, Step step, const Contender& yardstick);

}  // namespace ringlane::bench
