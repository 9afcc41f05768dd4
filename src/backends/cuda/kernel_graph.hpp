// A CUDA graph of kernels, whose nodes can be rewritten between launches.
#pragma once

#include <span>
#include <vector>

#include "backends/cuda/kernel.hpp"

namespace ringlane::cuda {

/// How long work is left to drain, so that a graph can be made.
inline constexpr std::chrono::milliseconds kGraphPatience{10};

/// Every call needs the context current, and throws Error.
class KernelGraph {
 public:
  /// With `is_dependent`, a node is launched as the blocks before it end, without waiting for their
  /// writes to be flushed. All its nodes must then be kernels that have a Kernel::dependent.
  explicit KernelGraph(bool is_dependent = false);
  KernelGraph(const KernelGraph&) = delete;
  KernelGraph& operator=(const KernelGraph&) = delete;
  /// Leaves the graph as garbage, and needs no context. Destroying one may free device memory.
  ~KernelGraph();

  /// Nodes are numbered from 0 as they are added. With no call, the node does nothing.
  void add(const Call* call, std::span<const u32> predecessors);
  /// After the last add().
  void instantiate();

  /// For later launches, even while earlier ones run. Costs little if the node has this call.
  void rewrite(u32 number, const Call& call);
  [[nodiscard]] CUresult launch(CUstream stream) const {
    return driver().cuGraphLaunch(executable_, stream);
  }

 private:
  struct Node {
    CUgraphNode handle = nullptr;
    u64 kernel = 0;
    Extents extents;
    std::vector<std::byte> arguments;
  };

  CUDA_KERNEL_NODE_PARAMS assign(Node& node, const Call& call);

  // Rewriting needs its nodes.
  std::unique_ptr<CUgraph_st, decltype(Driver::cuGraphDestroy)> graph_{nullptr,
                                                                       driver().cuGraphDestroy};
  const bool is_dependent_;
  CUgraphExec executable_ = nullptr;
  CUcontext context_ = nullptr;
  std::vector<Node> nodes_;
  std::vector<CUgraphNode> predecessors_;
  std::vector<void*> pointers_;
};

}  // namespace ringlane::cuda
