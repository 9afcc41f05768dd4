// Checks what Blocks is given, and hands the work to the engine for its device.
#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <ringlane/error.hpp>
#include <ringlane/linalg/blocks.hpp>
#include <utility>

#include "linalg/block_engine.hpp"
#include "linalg/layout.hpp"

namespace ringlane::linalg {
namespace {

constexpr std::int64_t kMostRows = std::numeric_limits<std::int32_t>::max();

void demand(bool holds, std::string_view cause) {
  if (!holds) {
    throw Error(ErrorCode::invalid_argument, fmt::format("Blocks: {}", cause));
  }
}

void demand_order(const Queue& queue) {
  demand(queue.options().ordered, "the queue must be an ordered one");
}

Block without_default(Block block) {
  if (block.leading_dimension == 0) {
    block.leading_dimension = block.order == Order::row_major ? block.columns : block.rows;
  }
  return block;
}

/// Throws Error unless the block has this scalar and shape, and lies in its buffer.
Block checked_as(const Block& block, Scalar scalar, std::int64_t rows, std::int64_t columns) {
  demand(block.scalar == scalar, "a block has another scalar than the one this was made for");
  if (block.rows != rows || block.columns != columns) {
    demand(false, fmt::format("a block of {} x {} is given where one of {} x {} is needed",
                              block.rows, block.columns, rows, columns));
  }
  if (block.offset < 0) {
    demand(false, fmt::format("a block's offset is {}; it must be 0 or more", block.offset));
  }
  const std::size_t room = block.buffer.size_bytes() / size_of(scalar);
  const std::size_t start = std::min(static_cast<std::size_t>(block.offset), room);
  checked({.buffer = block.buffer.view(start * size_of(scalar), (room - start) * size_of(scalar)),
           .scalar = scalar,
           .rows = rows,
           .columns = columns,
           .order = block.order,
           .leading_dimension = block.leading_dimension},
          "Blocks: a block");
  return without_default(block);
}

abi::Stairs checked_stairs(const std::optional<Stairs>& only) {
  if (!only) {
    return abi::kEveryEntry;
  }
  const auto [least, most] = std::minmax({only->tile, only->row_period, only->column_period});
  demand(least >= 1 && most <= kMostRows && -kMostRows <= only->below && only->below <= kMostRows,
         "the stairs' tile and periods must be positive, and all their sizes under 2^31");
  return {only->tile, only->row_period, only->column_period, only->below};
}

}  // namespace

Block Block::part(std::int64_t top, std::int64_t left, std::int64_t height,
                  std::int64_t width) const {
  demand(
      std::min({top, left, height, width}) >= 0 && height <= rows - top && width <= columns - left,
      "a part must lie inside its block");
  Block result = without_default(*this);
  result.offset = strides(result).at(0, top, left);
  result.rows = height;
  result.columns = width;
  return result;
}

Block Block::transposed() const {
  const Order other = order == Order::row_major ? Order::column_major : Order::row_major;
  return {buffer, scalar, columns, rows, other, leading_dimension, offset};
}

Block Block::diagonal() const {
  const std::int64_t step = without_default(*this).leading_dimension + 1;
  return {buffer, scalar, std::min(rows, columns), 1, Order::row_major, step, offset};
}

Blocks::Blocks(const Device& device, Scalar scalar) : scalar_(scalar) {
  check_scalar(device, scalar, "Blocks");
  engine_ = device.capabilities().host_memory ? detail::make_host_blocks(device, scalar)
                                              : detail::make_kernel_blocks(device, scalar);
}

void Blocks::copy(const Queue& queue, const Block& to, const Block& from,
                  const std::optional<Stairs>& only) const {
  demand_order(queue);
  const Block target = checked_as(to, scalar_, to.rows, to.columns);
  const Block source = checked_as(from, std::min(from.scalar, scalar_), to.rows, to.columns);
  if (to.rows > 0 && to.columns > 0) {
    engine_->copy(queue, target, source, checked_stairs(only));
  }
}

void Blocks::factor(const Queue& queue, const Block& a, std::int64_t pivots_before,
                    const Buffer& info) const {
  demand_order(queue);
  const Block square = checked_as(a, scalar_, a.rows, a.rows);
  demand(pivots_before >= 0 && pivots_before <= kMostRows - a.rows,
         "pivots are numbered from 1 to 2^31 - 1");
  check_room(info, "Blocks: info", 1, sizeof(std::int32_t));
  if (a.rows > 0) {
    engine_->factor(queue, square, pivots_before, info);
  }
}

void Blocks::solve(const Queue& queue, const Block& b, const Block& t, Triangle triangle) const {
  demand_order(queue);
  const Block x = checked_as(b, scalar_, b.rows, b.columns);
  const Block square = checked_as(t, scalar_, b.columns, b.columns);
  if (b.rows > 0 && b.columns > 0) {
    engine_->solve(queue, x, square, triangle);
  }
}

void Blocks::subtract_product(const Queue& queue, const Block& c, const Block& a, const Block& b,
                              const std::optional<Stairs>& only) const {
  demand_order(queue);
  const Block target = checked_as(c, scalar_, c.rows, c.columns);
  const Block left = checked_as(a, scalar_, c.rows, a.columns);
  const Block right = checked_as(b, scalar_, c.columns, a.columns);
  if (c.rows > 0 && c.columns > 0 && a.columns > 0) {
    engine_->subtract_product(queue, target, left, right, checked_stairs(only));
  }
}

}  // namespace ringlane::linalg
