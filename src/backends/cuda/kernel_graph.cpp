#include "backends/cuda/kernel_graph.hpp"

#include <algorithm>

#include "backends/cuda/garbage.hpp"
#include "base/vectors.hpp"

namespace ringlane::cuda {
namespace {

constexpr std::string_view kBuildAction = "build a CUDA graph";
/// A CUgraphEdgeData, which older headers lack: from the programmatic port, and of that type.
constexpr std::array<u8, 8> kProgrammaticEdge{1, 0, 1};

}  // namespace

KernelGraph::KernelGraph(bool is_dependent) : is_dependent_(is_dependent) {
  CUgraph graph = nullptr;
  check(driver().cuGraphCreate(&graph, 0), kBuildAction);
  graph_.reset(graph);
}

KernelGraph::~KernelGraph() {
  constexpr std::size_t kNodeBytes = 4096;  // About what the driver keeps for one.
  if (executable_ != nullptr) {
    garbage::add(
        context_, nodes_.size() * kNodeBytes,
        [executable = executable_](const Quiescence&) { driver().cuGraphExecDestroy(executable); });
  }
}

CUDA_KERNEL_NODE_PARAMS KernelGraph::assign(Node& node, const Call& call) {
  node.kernel = call.kernel.id;
  node.extents = call.extents;
  node.arguments.assign(call.arguments.begin(), call.arguments.end());
  call.kernel.point_at(call.arguments, pointers_);

  CUDA_KERNEL_NODE_PARAMS parameters{};
  parameters.func = is_dependent_ ? call.kernel.dependent.load() : call.kernel.description.function;
  std::tie(parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ) =
      std::tuple_cat(call.extents.grid);
  std::tie(parameters.blockDimX, parameters.blockDimY, parameters.blockDimZ) =
      std::tuple_cat(call.extents.block);
  parameters.sharedMemBytes = call.extents.shared_bytes;
  parameters.kernelParams = pointers_.data();
  return parameters;
}

void KernelGraph::add(const Call* call, std::span<const u32> predecessors) {
  predecessors_.clear();
  for (const u32 predecessor : predecessors) {
    predecessors_.push_back(nodes_[predecessor].handle);
  }
  // The driver refuses an edge that is given twice.
  detail::sort_unique(predecessors_);

  Node& node = nodes_.emplace_back();
  if (call == nullptr) {
    return check(driver().cuGraphAddEmptyNode(&node.handle, graph_.get(), predecessors_.data(),
                                              predecessors_.size()),
                 kBuildAction);
  }
  const CUDA_KERNEL_NODE_PARAMS parameters = assign(node, *call);
  check(driver().cuGraphAddKernelNode(&node.handle, graph_.get(), predecessors_.data(),
                                      is_dependent_ ? 0 : predecessors_.size(), &parameters),
        kBuildAction);
  for (std::size_t index = 0; is_dependent_ && index < predecessors_.size(); ++index) {
    check(driver().cuGraphAddDependencies_v2(graph_.get(), &predecessors_[index], &node.handle,
                                             kProgrammaticEdge.data(), 1),
          kBuildAction);
  }
}

void KernelGraph::instantiate() {
  check(driver().cuCtxGetCurrent(&context_), kBuildAction);
  check(driver().cuGraphInstantiateWithFlags(&executable_, graph_.get(), 0), kBuildAction);
}

void KernelGraph::rewrite(u32 number, const Call& call) {
  Node& node = nodes_[number];
  if (node.kernel == call.kernel.id && node.extents == call.extents &&
      std::ranges::equal(node.arguments, call.arguments)) {
    return;
  }
  const CUDA_KERNEL_NODE_PARAMS parameters = assign(node, call);
  check(driver().cuGraphExecKernelNodeSetParams(executable_, node.handle, &parameters),
        "change a CUDA graph's node");
}

}  // namespace ringlane::cuda
