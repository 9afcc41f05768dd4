// A narrow graph of small kernels, which a GPU deals out to lanes.
#include <array>

#include "support/fixture.hpp"

namespace ringlane::test {
namespace {

constexpr unsigned kSide = 12;
constexpr unsigned kPitch = kSide + 1;  // The first row and column are the input.
constexpr unsigned kTileWords = 96;

/// Too large for a packet's own payload.
using Salt = std::array<u64, 20>;

constexpr std::string_view kTileSource = R"(
using u64 = unsigned long long;
struct Salt { u64 words[20]; };

// Takes the tile above, and each block's part of the tile to the left in reverse.
extern "C" __global__ void tile(u64* out, const u64* left, const u64* above, Salt salt) {
  __shared__ u64 words[96];
  const unsigned threads = blockDim.x * blockDim.y;
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  const unsigned i = blockIdx.y * threads + thread;
  words[thread] = left[i];
  __syncthreads();
  out[i] = out[i] * 31 + words[threads - 1 - thread] * 5 + above[i] + salt.words[19];
}
)";

class Wavefront : public Conformance {};
RINGLANE_TEST_ON(each_path(), Wavefront);

TEST_P(Wavefront, OfManyShapesGivesWhatOneTileAtATimeGives) {
  RINGLANE_REQUIRE(cuda_source);
  const Kernel tile = program(kTileSource).kernel("tile");
  const Buffer tiles = words(kPitch * kPitch * kTileWords);
  const auto view = [&](unsigned index) {
    return tiles.view(index * kTileWords * sizeof(u64), kTileWords * sizeof(u64));
  };
  const auto blocks_of = [](unsigned index) { return index % 5 == 0 ? 2U : 1U; };
  const auto is_input = [](unsigned index) { return index < kPitch || index % kPitch == 0; };

  Graph graph = device().make_graph();
  std::array<Node, kPitch * kPitch> nodes{};
  for (unsigned index = 0; index < nodes.size(); ++index) {
    if (!is_input(index)) {
      const unsigned rows = 1 + index % 3;
      const Launch launch =
          shape({1, blocks_of(index)}, {kTileWords / blocks_of(index) / rows, rows});
      Salt salt{};
      salt.back() = index;
      nodes[index] =
          graph.add(tile, launch, view(index), view(index - 1), view(index - kPitch), salt);
      for (const unsigned earlier : {index - 1, index - kPitch}) {
        if (!is_input(earlier)) {
          graph.add_edge(nodes[earlier], nodes[index]);
        }
      }
    }
  }
  constexpr u64 kPasses = 3;
  ordered().repeat(graph, {.max_rounds = kPasses}).wait(kPatience);

  Words expected(nodes.size() * kTileWords);
  for (u64 round = 0; round < kPasses; ++round) {
    for (unsigned word = 0; word < expected.size(); ++word) {
      if (const unsigned index = word / kTileWords; !is_input(index)) {
        const unsigned threads = kTileWords / blocks_of(index);
        const unsigned mirrored = word - word % threads + (threads - 1 - word % threads);
        expected[word] = expected[word] * 31 + expected[mirrored - kTileWords] * 5 +
                         expected[word - kPitch * kTileWords] + index;
      }
    }
  }
  EXPECT_EQ(read_words(tiles), expected);
}

// A slow node has the shape of one in the wider level before it, and a quick one needs its result.
TEST_P(Wavefront, ThatNarrowsToAChainKeepsItsOrder) {
  constexpr unsigned kLength = 600;
  const Kernel blend = kernel("blend");
  const std::array buffers{words(kLength), words(kLength), words(kLength), words(kLength),
                           words(kLength)};
  Graph graph = device().make_graph();
  const auto add = [&](unsigned threads, std::size_t in, std::size_t out) {
    return graph.add(blend, shape(1, threads), buffers[in], buffers[out], kLength, u64{1});
  };
  const Node join = graph.add_barrier();
  graph.add_edge(add(1, 0, 1), join);
  graph.add_edge(add(2, 0, 2), join);
  const Node slow = add(2, 2, 3);
  graph.add_edge(join, slow);
  graph.add_edge(slow, add(64, 3, 4));
  ordered().repeat(graph, {.max_rounds = 2}).wait(kPatience);
  // Each round makes `out` 31 * out + in + 1.
  EXPECT_EQ(read_words(buffers[4]), Words(kLength, 31 * 3 + (31 * 2 + (31 * 1 + 1) + 1) + 1));
}

}  // namespace
}  // namespace ringlane::test
