// Finds the kernels whose floating-point results could change with the code around them.
//
// PTX lets the assembler fuse a `mul` and an `add` or `sub` that name no rounding mode. ptxas (12.0
// to 13.5, for sm_75 to sm_120) does so when every use of the product is such a sum in the
// product's own basic block. It also folds a scaling by 2, 4 or 8, up or down, into the product
// before it, and computes products and approximate functions of constants itself.
//
// Two versions of a kernel therefore round alike, unless the outcome depends on a decision that may
// differ between them: how far a loop is unrolled, which statements move to a later block, what is
// inlined or kept in registers, and where the adapter adds branches. This looks for those cases.
#pragma once

#include <string_view>

#include "compile/ptx/flow.hpp"
#include "compile/ptx/syntax.hpp"

namespace ringlane::ptx {

struct Rounding {
  /// Why the function's own body may round differently when adapted; empty if it cannot.
  std::string_view hazard;
  /// Whether a product may be fused at all.
  bool may_fuse = false;
  /// Whether a product goes into local memory, an argument or a result, and whether a value from
  /// one of those goes into a sum. The assembler may connect the two, even across functions.
  bool stores_product = false;
  bool adds_loaded_value = false;

  void include(const Rounding& callee);
};

/// `function` must hold nothing that refusal_of refuses.
Rounding find_rounding(const Syntax& syntax, const Function& function, const ControlFlow& flow);

/// Why a kernel must be launched, given the rounding of all its functions; empty if it need not be.
std::string refusal_of_rounding(const Syntax& syntax, const Rounding& kernel);

}  // namespace ringlane::ptx
