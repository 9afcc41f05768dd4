// Graphs. A launch copies an executable's nodes into operations, so later changes do not reach it.
#include <algorithm>

#include "driver/driver.hpp"

struct CUgraphNode_st {
  simulator::Work work;
  CUgraph graph = nullptr;
  simulator::u64 id = 0;
  std::set<simulator::u64> after{};  // Ids.
};

struct CUgraph_st {
  std::vector<CUgraphNode> nodes;
};

struct CUgraphExec_st {
  std::vector<CUgraphNode_st> nodes;  // Each comes after those that it depends on.
  std::map<simulator::u64, std::size_t> places;
  simulator::OperationPtr last_launch;
};

namespace simulator {
namespace {

template <class T>
T& valid(T* handle) {
  return checked(handle, CUDA_ERROR_INVALID_VALUE);
}

CUgraphNode add_node(CUgraph graph, const CUgraphNode* after, size_t count, Work work) {
  static u64 made = 0;
  CUgraphNode_st node{std::move(work), &valid(graph), ++made};
  for (CUgraphNode earlier : std::span(after, count)) {
    require(valid(earlier).graph == graph && node.after.insert(earlier->id).second);
  }
  return graph->nodes.emplace_back(create(std::move(node)));
}

bool is_loaded(const Launch& launch) {
  return std::ranges::any_of(handles<CUmod_st>, [&](const auto& module) {
    return module.second.first->program == launch.program;
  });
}

}  // namespace

CUgraph make_graph() { return create(CUgraph_st{}); }

void destroy_graph(CUgraph graph) {
  std::ranges::for_each(valid(graph).nodes, destroy<CUgraphNode_st>);
  destroy(graph);
}

void append_node(CUgraph graph, Work work) {
  const bool is_first = graph->nodes.empty();
  add_node(graph, is_first ? nullptr : &graph->nodes.back(), is_first ? 0 : 1, std::move(work));
}

DRIVER_CALL(cuGraphCreate, CUgraph* graph, unsigned) { give(graph, make_graph()); }
DRIVER_CALL(cuGraphDestroy, CUgraph graph) { destroy_graph(graph); }
DRIVER_CALL(cuGraphExecDestroy, CUgraphExec executable) {
  quiesce(current());  // A real driver does so when it gives the graph's memory back.
  destroy(&valid(executable));
}

DRIVER_CALL(cuGraphGetNodes, CUgraph graph, CUgraphNode* nodes, size_t* count) {
  const std::size_t size = valid(graph).nodes.size();
  give(count, nodes == nullptr ? size : std::min(*count, size));
  std::copy_n(graph->nodes.begin(), nodes == nullptr ? 0 : *count, nodes);
}

DRIVER_CALL(cuGraphAddEmptyNode, CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
            size_t count) {
  give(node, add_node(graph, after, count, {}));
}

DRIVER_CALL(cuGraphAddKernelNode, CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
            size_t count, const CUDA_KERNEL_NODE_PARAMS* parameters) {
  give(node, add_node(graph, after, count, make_launch(*parameters)));
}

DRIVER_CALL(cuGraphAddHostNode, CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
            size_t count, const CUDA_HOST_NODE_PARAMS* parameters) {
  const auto call = [given = *parameters] { given.fn(given.userData); };
  give(node, add_node(graph, after, count, {.name = "host function", .host_function = call}));
}

DRIVER_CALL(cuGraphAddMemcpyNode, CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
            size_t count, const CUDA_MEMCPY3D* copy, CUcontext context) {
  require(context != nullptr && copy->WidthInBytes > 0 && copy->Height > 0 && copy->Depth > 0);
  require(copy->Height == 1 && copy->Depth == 1, CUDA_ERROR_NOT_SUPPORTED);
  const auto address = [](CUmemorytype type, const void* host, CUdeviceptr device) {
    require(type != 0 && type != CU_MEMORYTYPE_ARRAY);
    return type == CU_MEMORYTYPE_HOST ? std::bit_cast<CUdeviceptr>(host) : device;
  };
  const u64 to = address(copy->dstMemoryType, copy->dstHost, copy->dstDevice) + copy->dstXInBytes;
  const u64 from = address(copy->srcMemoryType, copy->srcHost, copy->srcDevice) + copy->srcXInBytes;
  give(node, add_node(graph, after, count, make_copy(to, from, copy->WidthInBytes)));
}

// A programmatic edge only allows an overlap, so it is kept as a full one.
DRIVER_CALL(cuGraphAddDependencies, CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
            const CUgraphEdgeData* edges, size_t count) {
  for (size_t at = 0; at < count; ++at) {
    require(valid(from[at]).graph == graph && valid(to[at]).graph == graph && from[at] != to[at]);
    const bool is_plain = edges == nullptr || edges[at].type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT;
    require(is_plain || (from[at]->work.launch && to[at]->work.launch));
    shared.counts.programmatic_edges += is_plain ? 0 : 1;
    require(to[at]->after.insert(from[at]->id).second);
  }
}

DRIVER_CALL(cuGraphInstantiateWithFlags, CUgraphExec* executable, CUgraph graph,
            unsigned long long) {
  quiesce(current());  // A real driver does so when its pools have to grow.
  CUgraphExec_st made;
  std::map<u64, std::size_t> blockers;
  std::multimap<u64, CUgraphNode> successors;
  std::deque<CUgraphNode> ready;
  for (CUgraphNode node : valid(graph).nodes) {
    for (const u64 earlier : node->after) {
      successors.emplace(earlier, node);
    }
    if ((blockers[node->id] = node->after.size()) == 0) {
      ready.push_back(node);
    }
  }
  for (; !ready.empty(); ready.pop_front()) {
    made.places[ready[0]->id] = made.nodes.size();
    made.nodes.push_back(*ready[0]);
    for (auto [each, end] = successors.equal_range(ready[0]->id); each != end; ++each) {
      if (--blockers[each->second->id] == 0) {
        ready.push_back(each->second);
      }
    }
  }
  require(made.nodes.size() == graph->nodes.size());  // Otherwise it has a cycle.
  give(executable, create(std::move(made)));
  ++shared.counts.graphs_made;
}

DRIVER_CALL(cuGraphExecKernelNodeSetParams, CUgraphExec executable, CUgraphNode node,
            const CUDA_KERNEL_NODE_PARAMS* parameters) {
  Work work = make_launch(*parameters);
  require(valid(executable).places.contains(valid(node).id) && node->work.launch);
  executable->nodes[executable->places[node->id]].work = std::move(work);
  ++shared.counts.nodes_rewritten;
}

STREAM_CALL(cuGraphUpload, CUgraphExec executable, CUstream stream) {
  valid(executable);
  enqueue(stream, {});
}

STREAM_CALL(cuGraphLaunch, CUgraphExec executable, CUstream handle) {
  CUstream_st& stream = stream_of(handle);
  require(stream.capture == nullptr, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!knobs.refuses_graph_launches, CUDA_ERROR_OUT_OF_MEMORY);
  std::vector<OperationPtr> earlier = admit(stream);
  for (const CUgraphNode_st& node : valid(executable).nodes) {
    require(!node.work.launch || is_loaded(*node.work.launch), CUDA_ERROR_INVALID_HANDLE);
  }
  earlier.push_back(executable->last_launch);  // Launches of one executable never overlap.
  std::vector<OperationPtr> operations{submit_in(stream, {}, earlier)};
  for (const CUgraphNode_st& node : executable->nodes) {
    std::vector<OperationPtr> after{operations[0]};
    for (const u64 id : node.after) {
      after.push_back(operations[1 + executable->places[id]]);
    }
    operations.push_back(submit_in(stream, node.work, after));
  }
  executable->last_launch = stream.entries.emplace_back(submit_in(stream, {}, operations));
  ++shared.counts.graph_launches;
}

}  // namespace simulator
