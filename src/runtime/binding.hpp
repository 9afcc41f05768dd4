// Turns a list of arguments into a kernel's bytes. What cannot be converted without loss is refused
// with Error, by the parameter's name.
#pragma once

#include "runtime/work.hpp"

namespace ringlane::detail {

/// For the fast path: marks the buffers for a queue, and takes no reference. Returns false if an
/// argument needs more than that.
bool bind_and_mark(const KernelState& kernel, Arguments arguments, u64 queue_bit, u8* bytes);

/// `bound` starts empty.
void bind_and_keep(const KernelState& kernel, Arguments arguments, BoundArguments& bound,
                   std::vector<Touch>& touches);

}  // namespace ringlane::detail
