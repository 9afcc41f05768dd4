// Finds the statements that some threads of a block may run while others do not.
#pragma once

#include <vector>

#include "compile/ptx/flow.hpp"
#include "compile/ptx/syntax.hpp"

namespace ringlane::ptx {

/// One flag for each statement of a function. Both err towards true.
struct Divergence {
  /// Whether threads that enter the function together may run it a different number of times.
  std::vector<bool> is_divergent;
  /// Whether a thread can get from it to the function's end without meeting a barrier.
  std::vector<bool> is_unfenced;
};

/// `function` must hold nothing that refusal_of refuses.
Divergence find_divergence(const Syntax& syntax, const Function& function, const ControlFlow& flow);

}  // namespace ringlane::ptx
