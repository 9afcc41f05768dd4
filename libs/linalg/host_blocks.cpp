// Blocks on the CPU: each call is a graph of strips, over single-threaded OpenBLAS.
#include <algorithm>
#include <functional>
#include <vector>

#include "linalg/block_engine.hpp"
#include "linalg/host_steps.hpp"
#include "linalg/layout.hpp"
#include "linalg/sequence.hpp"

namespace ringlane::linalg::detail {
namespace {

using host::Range;
using host::Tile;

/// Throws Error unless the host can reach the block.
template <class T>
Tile<T> tile_of(const Block& block) {
  return {block.buffer.host_span<T>().data() + block.offset, static_cast<int>(block.rows),
          static_cast<int>(block.columns), static_cast<int>(block.leading_dimension),
          block.order == Order::column_major};
}

/// Those of `rows` that are `top` or later.
Range rows_from(Range rows, std::int64_t top) {
  const auto first = static_cast<int>(std::clamp<std::int64_t>(top, rows.first, rows.end()));
  return {first, rows.end() - first};
}

/// Goes down bands of columns: along memory, or a cache line across if the orders differ.
template <class To, class From>
void copy_entries(const Tile<To>& to, const Tile<From>& from, const abi::Stairs& only, Range rows,
                  Range columns) {
  constexpr int kLine = 64 / sizeof(To);
  const int band = to.by_columns != from.by_columns ? kLine : to.by_columns ? 1 : columns.size;
  for (int done = 0, width = 0; done < columns.size; done += width) {
    width = std::min(band, columns.size - done);
    const int left = columns.first + done;
    const Range whole = rows_from(rows, only.top(left + width - 1));
    for (int j = left; j < left + width; ++j) {
      for (int i = rows_from(rows, only.top(j)).first; i < whole.first; ++i) {
        to(i, j) = static_cast<To>(from(i, j));
      }
    }
    for (int i = whole.first; i < whole.end(); ++i) {
      for (int j = left; j < left + width; ++j) {
        to(i, j) = static_cast<To>(from(i, j));
      }
    }
  }
}

/// Cuts the stairs into rectangles that are as large as can be, by halving their columns.
template <class T>
void subtract_on_stairs(const Tile<T>& c, const Tile<T>& a, const Tile<T>& b,
                        const abi::Stairs& only, Range rows, Range columns) {
  rows = rows_from(rows, only.top(columns.first));
  const std::int64_t last_top = only.top(columns.end() - 1);
  const Range whole = rows_from(rows, last_top > rows.first ? last_top + 1 : 0);
  const Range ragged{rows.first, whole.first - rows.first};
  if (whole.size > 0) {
    host::subtract_product(c.part(whole, columns), a.rows_in(whole), b.rows_in(columns));
  }
  if (ragged.size == 0) {
    return;
  }
  if (columns.size > abi::kNarrow) {
    const std::int64_t unit = columns.size > only.tile ? only.tile : 1;
    const auto half = static_cast<int>(divide_up(columns.size, 2 * unit) * unit);
    subtract_on_stairs(c, a, b, only, ragged, {columns.first, half});
    subtract_on_stairs(c, a, b, only, ragged, {columns.first + half, columns.size - half});
    return;
  }
  std::vector<T> entries(static_cast<std::size_t>(ragged.size) * columns.size);
  const Tile<T> change{entries.data(), ragged.size, columns.size, ragged.size, true};
  host::subtract_product(change, a.rows_in(ragged), b.rows_in(columns));
  for (int j = columns.first; j < columns.end(); ++j) {
    for (int i = rows_from(ragged, only.top(j)).first; i < ragged.end(); ++i) {
      c(i, j) += change(i - ragged.first, j - columns.first);
    }
  }
}

/// Submits work(strip) for strips that make up [0, extent), a few for each worker.
void submit_strips(const Device& device, const Queue& queue, std::int64_t extent,
                   std::vector<Buffer> used, std::function<void(Range)> work) {
  // BLAS packs the shared operand anew for each strip.
  constexpr std::int64_t kMultiple = 128;
  const std::int64_t strips = device.workers() == 1 ? 1 : 4 * device.workers();
  const std::int64_t size = divide_up(extent, strips * kMultiple) * kMultiple;
  TaskOptions options;
  for (const Buffer& buffer : used) {
    declare_use(options, buffer);
  }
  const auto shared =
      std::make_shared<std::pair<decltype(work), decltype(used)>>(std::move(work), std::move(used));
  Graph graph = device.make_graph();
  for (std::int64_t first = 0; first < extent; first += size) {
    const Range strip{static_cast<int>(first), static_cast<int>(std::min(size, extent - first))};
    graph.add_host([shared, strip] {
      const BlasThreads one_thread(1);
      shared->first(strip);
    });
  }
  queue.submit(graph, options);
}

template <class T>
class HostBlocks final : public BlockEngine {
 public:
  explicit HostBlocks(Device device) : device_(std::move(device)) { blas<T>(); }

  void copy(const Queue& queue, const Block& to, const Block& from,
            const abi::Stairs& only) const override {
    const auto copy_from = [&](const auto& source) {
      submit_strips(device_, queue, to.rows, {to.buffer, from.buffer},
                    [=, target = tile_of<T>(to)](Range rows) {
                      copy_entries(target, source, only, rows, {0, target.columns});
                    });
    };
    if (from.scalar == Scalar::float32) {
      copy_from(tile_of<float>(from));
    } else {
      copy_from(tile_of<T>(from));
    }
  }

  void factor(const Queue& queue, const Block& a, std::int64_t pivots_before,
              const Buffer& info) const override {
    submit_strips(device_, queue, 1, {a.buffer, info},
                  [=, tile = tile_of<T>(a), result = info.host_span<std::int32_t>()](Range) {
                    host::factor(tile, static_cast<int>(pivots_before), result[0]);
                  });
  }

  void solve(const Queue& queue, const Block& b, const Block& t, Triangle triangle) const override {
    submit_strips(device_, queue, b.rows, {b.buffer, t.buffer},
                  [=, x = tile_of<T>(b), tile = tile_of<T>(t)](Range rows) {
                    // So many rows stay in the cache from one half to the next.
                    constexpr int kRows = 256;
                    for (int done = 0, height = 0; done < rows.size; done += height) {
                      height = std::min(kRows, rows.size - done);
                      host::solve(x.rows_in({rows.first + done, height}), tile, triangle);
                    }
                  });
  }

  void subtract_product(const Queue& queue, const Block& c, const Block& a, const Block& b,
                        const abi::Stairs& only) const override {
    const bool tall = c.rows > c.columns;
    submit_strips(device_, queue, tall ? c.rows : c.columns, {c.buffer, a.buffer, b.buffer},
                  [=, to = tile_of<T>(c), left = tile_of<T>(a), right = tile_of<T>(b)](Range cut) {
                    subtract_on_stairs(to, left, right, only, tall ? cut : Range{0, to.rows},
                                       tall ? Range{0, to.columns} : cut);
                  });
  }

 private:
  Device device_;
};

}  // namespace

std::unique_ptr<BlockEngine> make_host_blocks(const Device& device, Scalar scalar) {
  if (scalar == Scalar::float32) {
    return std::make_unique<HostBlocks<float>>(device);
  }
  return std::make_unique<HostBlocks<double>>(device);
}

}  // namespace ringlane::linalg::detail
