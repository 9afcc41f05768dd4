#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <ringlane/linalg/blocks.hpp>
#include <vector>

#include "linalg/block_engine.hpp"
#include "support/checks.hpp"

namespace ringlane::test {
namespace {

using linalg::Block;

/// A block inside a larger buffer, with a copy on the host that plain loops work on.
template <class T>
class Mirrored {
 public:
  Mirrored(const Device& device, int rows, int columns, linalg::Order order, int diagonal = 0)
      : block{.scalar = sizeof(T) == 4 ? linalg::Scalar::float32 : linalg::Scalar::float64,
              .rows = rows,
              .columns = columns,
              .order = order,
              .leading_dimension = std::max(rows, columns) + 3,
              .offset = 5},
        entries_(block.leading_dimension * block.leading_dimension) {
    for (std::size_t e = 0; e < entries_.size(); ++e) {
      entries_[e] = static_cast<T>(std::sin(static_cast<double>(e * e + rows)));
    }
    for (int i = 0; i < std::min(rows, columns); ++i) {
      (*this)(i, i) += diagonal;
    }
    block.buffer = device.upload(std::span{entries_});
  }

  T& operator()(int i, int j) {
    const std::int64_t pitch = block.leading_dimension;
    return entries_[block.offset +
                    (block.order == linalg::Order::row_major ? i * pitch + j : j * pitch + i)];
  }

  /// The whole buffer, so that a stray write is noticed.
  void expect_same(const Queue& queue) const {
    queue.wait(kPatience);
    std::vector<T> found(entries_.size());
    block.buffer.download(std::span{found});
    for (std::size_t e = 0; e < found.size(); ++e) {
      ASSERT_NEAR(found[e], entries_[e], sizeof(T) == 4 ? 1e-4 : 1e-12) << "entry " << e;
    }
  }

  Block block;

 private:
  std::vector<T> entries_;
};

template <class T>
void check_product(const Device& device, const linalg::detail::BlockEngine& engine,
                   linalg::Order order) {
  const Queue queue = device.make_queue();
  Mirrored<T> c(device, 170, 140, order);
  Mirrored<T> a(device, 170, 37, linalg::Order::row_major);
  Mirrored<T> b(device, 140, 37, order);
  Mirrored<float> source(device, 170, 140, linalg::Order::column_major);
  engine.copy(queue, c.block, source.block, linalg::abi::kLowerTriangle);
  engine.subtract_product(queue, c.block, a.block, b.block, {40, 3, 2, -2});
  for (int i = 0; i < 170; ++i) {
    for (int j = 0; j < 140; ++j) {
      c(i, j) = i >= j ? source(i, j) : c(i, j);
      const bool held = (i / 40 * 3 - 2) * 40 + i % 40 >= j / 40 * 2 * 40 + j % 40;
      for (int k = 0; k < 37 && held; ++k) {
        c(i, j) -= a(i, k) * b(j, k);
      }
    }
  }
  c.expect_same(queue);
}

template <class T>
void check_triangles(const Device& device, const linalg::detail::BlockEngine& engine,
                     linalg::Order order) {
  constexpr int kOrder = 75;
  const Queue queue = device.make_queue();
  Mirrored<T> t(device, kOrder, kOrder, order, 30);
  Mirrored<T> x(device, 131, kOrder, linalg::Order::column_major);
  const Buffer info = device.allocate(sizeof(std::int32_t), Memory::host);
  engine.factor(queue, t.block, 0, info);
  engine.solve(queue, x.block, t.block.transposed(), linalg::Triangle::upper);
  engine.solve(queue, x.block, t.block, linalg::Triangle::lower);
  for (int i = 0; i < kOrder; ++i) {
    for (int j = 0; j <= i; ++j) {
      for (int k = 0; k < j; ++k) {
        t(i, j) -= t(i, k) * t(j, k);
      }
      t(i, j) = i == j ? std::sqrt(t(i, i)) : t(i, j) / t(j, j);
    }
  }
  for (int i = 0; i < x.block.rows; ++i) {
    for (int j = kOrder - 1; j >= 0; --j) {
      for (int k = j + 1; k < kOrder; ++k) {
        x(i, j) -= x(i, k) * t(k, j);
      }
      x(i, j) /= t(j, j);
    }
    for (int j = 0; j < kOrder; ++j) {
      for (int k = 0; k < j; ++k) {
        x(i, j) -= x(i, k) * t(j, k);
      }
      x(i, j) /= t(j, j);
    }
  }
  t.expect_same(queue);
  x.expect_same(queue);
  EXPECT_EQ(info.host_span<std::int32_t>()[0], 0);

  queue.fill(t.block.buffer, T{1});
  engine.factor(queue, t.block, 1000, info);
  queue.wait(kPatience);
  EXPECT_EQ(info.host_span<std::int32_t>()[0], 1002);
}

template <class T>
void check_engine(const Device& device, const linalg::detail::BlockEngine& engine) {
  for (const linalg::Order order : {linalg::Order::row_major, linalg::Order::column_major}) {
    check_product<T>(device, engine, order);
    check_triangles<T>(device, engine, order);
  }
}

TEST(Blocks, MatchPlainLoopsOverOpenBlas) {
  const Device cpu = Device::open("cpu", {.workers = 2});
  check_engine<float>(cpu, *linalg::detail::make_host_blocks(cpu, linalg::Scalar::float32));
  check_engine<double>(cpu, *linalg::detail::make_host_blocks(cpu, linalg::Scalar::float64));
}

/// Without a GPU, the CPU runs the CUDA kernels.
TEST(Blocks, MatchPlainLoopsAsKernels) {
  const Device device = Device::open();
  check_engine<double>(device,
                       *linalg::detail::make_kernel_blocks(device, linalg::Scalar::float64));
  if (device.capabilities().ptx || full_size()) {
    check_engine<float>(device,
                        *linalg::detail::make_kernel_blocks(device, linalg::Scalar::float32));
  }
}

TEST(Blocks, RefuseWhatDoesNotFit) {
  const Device cpu = Device::open("cpu");
  const Queue queue = cpu.make_queue();
  const linalg::Blocks blocks(cpu, linalg::Scalar::float64);
  const Block a{.buffer = cpu.allocate(12 * sizeof(double)), .rows = 3, .columns = 4};
  Block moved = a;
  moved.offset = 1;
  Block single = a;
  single.scalar = linalg::Scalar::float32;
  EXPECT_THROW(std::ignore = a.part(1, 0, 3, 1), Error);
  EXPECT_THROW(blocks.copy(queue, a, a.transposed()), Error);
  EXPECT_THROW(blocks.copy(queue, a, moved), Error);
  moved.offset = -1;
  EXPECT_REFUSED(blocks.copy(queue, a, moved), "offset is -1");
  EXPECT_THROW(blocks.copy(queue, single, a), Error);
  EXPECT_THROW(blocks.copy(queue, a, single, linalg::Stairs{.tile = 0}), Error);
  EXPECT_THROW(blocks.copy(cpu.make_queue({.ordered = false}), a, single), Error);
  EXPECT_THROW(blocks.factor(queue, a, 0, cpu.allocate(4)), Error);
  EXPECT_THROW(blocks.solve(queue, a, a, linalg::Triangle::lower), Error);
}

}  // namespace
}  // namespace ringlane::test
