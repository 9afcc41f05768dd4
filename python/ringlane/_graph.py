"""Graphs."""

from collections.abc import Callable, Iterable
from typing import Any, Unpack

from . import _core
from ._buffer import Allocator, Buffer, require_buffer
from ._core import Condition, Task, Update
from ._errors import InvalidArgument, natural
from ._program import Kernel, require_kernel
from ._tasks import LaunchOptions, launch_of

Nodes = int | Iterable[int]


class Graph:
    """Work and its order, built once and run many times with Queue.run.

    Device.make_graph and Queue.record make one. Nodes are numbers, from 0. Each `add` method
    returns its node, which starts when the nodes in `after` have ended. One thread at a time may
    use a Graph.
    """

    def __init__(self, core: _core.Graph, device: Allocator) -> None:
        self._core = core
        self._device = device
        self._kernels: dict[int, Kernel] = {}

    def add(
        self, kernel: Kernel, /, *arguments: Any, after: Nodes = (), **launch: Unpack[LaunchOptions]
    ) -> int:
        """A kernel, with arguments as for Queue.submit."""
        converted = require_kernel(kernel)._convert(arguments, self._device._share_settled)
        node = self._add(after, self._core.add, kernel, launch_of(launch), converted)
        self._kernels[node] = kernel
        return node

    def add_copy(self, destination: Buffer, source: Buffer, *, after: Nodes = ()) -> int:
        require_buffer("the source", source)
        require_buffer("the destination", destination)._check_source(source.shape, source.dtype)
        return self._add(after, self._core.add_copy, destination, source)

    def add_fill(self, destination: Buffer, value: Any, *, after: Nodes = ()) -> int:
        pattern = require_buffer("the destination", destination)._pattern(value)
        return self._add(after, self._core.add_fill, destination, pattern)

    def add_host(self, function: Callable[[], object], *, after: Nodes = ()) -> int:
        """On a cpu device the function runs on a worker, so it should not wait for other tasks."""
        return self._add(after, self._core.add_host, function)

    def add_wait(self, condition: Condition, *, after: Nodes = ()) -> int:
        return self._add(after, self._core.add_wait, condition)

    def add_update(self, update: Update, *, after: Nodes = ()) -> int:
        return self._add(after, self._core.add_update, update)

    def add_barrier(self, *, after: Nodes = ()) -> int:
        """Does nothing: a place for edges to meet."""
        return self._add(after, self._core.add_barrier)

    def add_edge(self, earlier: int, later: int) -> None:
        """A cycle is refused when the graph is run."""
        self._core.add_edge(self._checked(earlier), self._checked(later))

    def set_name(self, node: int, name: str) -> None:
        """For errors and to_dot."""
        self._core.set_name(self._checked(node), name)

    def set_arguments(self, node: int, *arguments: Any) -> None:
        """Changes a kernel's node for later runs, without rebuilding the graph."""
        kernel = self._kernels.get(self._checked(node))
        if kernel is None:
            raise InvalidArgument(f"node {node} was not added as a kernel, so it has no arguments")
        converted = kernel._convert(arguments, self._device._share_settled)
        self._core.set_arguments(node, kernel, converted)

    def set_launch(self, node: int, **launch: Unpack[LaunchOptions]) -> None:
        """Replaces all of a kernel node's launch options, for later runs."""
        self._core.set_launch(self._checked(node), launch_of(launch))

    def node(self, recorded: Task) -> int:
        """The node that a submission became during Queue.record."""
        return self._core.node(recorded)

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        return self._core.to_dot()

    def __len__(self) -> int:
        return self._core.size()

    def _checked(self, node: int) -> int:
        if natural("a node", node) >= len(self):
            raise InvalidArgument(f"the graph has {len(self)} nodes, and so no node {node}")
        return int(node)

    def _add(self, after: Nodes, add: Callable[..., int], *what: object) -> int:
        earlier = [
            self._checked(each) for each in (after if isinstance(after, Iterable) else [after])
        ]
        node = add(*what)
        for each in earlier:
            self._core.add_edge(each, node)
        return node
