#include "linalg/engine.hpp"

#include "linalg/layout.hpp"

namespace ringlane::linalg::detail {

void Engine::bring(Sequence& steps, const Matrix& to, const View& from, abi::Part part) const {
  const View target = view_of(to);
  if (part == abi::Part::lower_and_zeros || !is_same(target, from)) {
    copy(steps, {.to = target, .from = from, .part = part});
  }
}

void Engine::mirror(Sequence& steps, const Matrix& matrix) const {
  const View whole = view_of(matrix);
  copy(steps, {.to = whole, .from = transposed(whole), .part = abi::Part::lower});
}

}  // namespace ringlane::linalg::detail
