#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <ringlane/argument.hpp>
#include <ringlane/buffer.hpp>
#include <ringlane/launch.hpp>
#include <ringlane/program.hpp>
#include <ringlane/signal.hpp>
#include <ringlane/standard.hpp>
#include <ringlane/task.hpp>
#include <span>
#include <string>

namespace ringlane {

namespace detail {
class GraphState;
}  // namespace detail

/// Nodes are numbered from 0 in the order in which they were added.
struct Node {
  std::uint32_t index = 0;
};

/// How often one submission runs a graph. A round starts when the last has ended.
struct Repeat {
  /// Tested on the device after each round; the run ends when it holds.
  std::optional<Condition> until{};
  std::uint64_t max_rounds = std::numeric_limits<std::uint64_t>::max();
};

/// Work and its order, built once and run many times with Queue::submit. The device follows the
/// edges itself. Runs of one graph never overlap, and each sees the graph as it was when submitted.
///
/// One thread at a time may use a Graph. It keeps its kernels, buffers and signals alive, and may
/// be changed or destroyed while it runs. A node that fails skips its dependants and fails the run.
class Graph {
 public:
  Graph();
  Graph(Graph&&) noexcept;
  Graph& operator=(Graph&&) noexcept;
  ~Graph();

  template <KernelArgument... Args>
  Node add(const Kernel& kernel, const Launch& launch, const Args&... arguments) {
    return add(kernel, launch, std::array<Argument, sizeof...(Args)>{Argument(arguments)...});
  }
  Node add(const Kernel& kernel, const Launch& launch, Arguments arguments);
  Node add_copy(const Buffer& destination, const Buffer& source);
  template <Plain Value>
  Node add_fill(const Buffer& destination, const Value& value) {
    return add_fill_bytes(destination, std::as_bytes(std::span{&value, 1}));
  }
  /// On a cpu device the function runs on a worker, so it should not wait for other tasks.
  Node add_host(std::function<void()> function);
  Node add_native(std::function<void(NativeStream)> enqueue);
  Node add_wait(const Condition& condition);
  Node add_update(const Update& update);
  /// Does nothing: a place for edges to meet.
  Node add_barrier();

  /// `to` starts after `from` has ended. A cycle is refused at submission, by its nodes' names.
  void add_edge(Node from, Node to);

  void set_name(Node node, std::string name);

  /// These change a kernel node for later runs, without rebuilding the graph.
  template <KernelArgument... Args>
  void set_arguments(Node node, const Args&... arguments) {
    set_arguments(node, std::array<Argument, sizeof...(Args)>{Argument(arguments)...});
  }
  void set_arguments(Node node, Arguments arguments);
  void set_launch(Node node, const Launch& launch);

  /// The node that a submission became during Queue::record.
  [[nodiscard]] Node node(const Task& recorded) const;

  [[nodiscard]] std::size_t size() const;

  /// In Graphviz's DOT language.
  [[nodiscard]] std::string to_dot() const;

 private:
  friend struct detail::Access;

  Node add_fill_bytes(const Buffer& destination, std::span<const std::byte> pattern);

  std::unique_ptr<detail::GraphState> state_;
};

}  // namespace ringlane
