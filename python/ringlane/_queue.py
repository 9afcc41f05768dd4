"""Queues. `submit` itself is in C++, which hands all but the usual calls to `_submit`."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Unpack

from . import _arrays, _core, _tensors
from ._arrays import Array
from ._buffer import Buffer, require_buffer
from ._core import Condition, Task
from ._errors import InvalidArgument, natural
from ._graph import Graph
from ._program import Kernel, require_kernel
from ._tasks import NO_OPTIONS, TASK_KEYS, TaskOptions, launch_of, options_of, stream_handle

if TYPE_CHECKING:
    from ._device import Device

_NO_LIMIT = (1 << 64) - 1


class Queue(_core.Queue):
    """Where tasks are submitted, from any number of threads. Device.make_queue makes one.

    Submitting returns before the task runs, and waits only while the queue is full. After a failure
    in an ordered queue, every later task fails with the same cause, until a wait has raised it.
    """

    __slots__ = ("_device", "_gpu", "_recorded", "_tensors")

    def __init__(self, device: "Device", **options: Any) -> None:
        super().__init__(device._core, **options)
        self._device = device
        self._recorded: list[tuple[Task, Kernel]] | None = None
        self._tensors: _tensors.TensorCache[Buffer] = _tensors.TensorCache()
        self._gpu = -1  # That of the tensors, or -1 for the host.

    @property
    def device(self) -> "Device":
        return self._device

    def run(
        self,
        graph: Graph,
        *,
        rounds: int | None = None,
        until: Condition | None = None,
        **options: Unpack[TaskOptions],
    ) -> Task:
        """Runs a graph as one task: once, for `rounds`, or until a Condition holds after a round.

        With both, it ends at whichever comes first. The device repeats it without the host.
        """
        if not isinstance(graph, Graph):
            raise InvalidArgument(f"run takes a Graph, not {type(graph).__name__}")
        if rounds is None:
            rounds = 1 if until is None else _NO_LIMIT
        return self._graph(options_of(options), graph._core, until, natural("rounds", rounds))

    def copy(self, destination: Buffer, source: Buffer, **options: Unpack[TaskOptions]) -> Task:
        """Copies between Buffers of one shape and dtype. Either may be on another device."""
        require_buffer("the source", source)
        require_buffer("the destination", destination)._check_source(source.shape, source.dtype)
        return self._copy(options_of(options), destination, source)

    def fill(self, destination: Buffer, value: Any, **options: Unpack[TaskOptions]) -> Task:
        """Sets every element."""
        pattern = require_buffer("the destination", destination)._pattern(value)
        return self._fill(options_of(options), destination, pattern)

    def host(self, function: Callable[[], object], **options: Unpack[TaskOptions]) -> Task:
        """Calls `function()` on one of the device's threads. What it raises reaches who waits."""
        return self._host(options_of(options), function)

    def barrier(self, **options: Unpack[TaskOptions]) -> Task:
        """A task that does nothing, once all that `options` names has ended or holds."""
        return self._barrier(options_of(options))

    def barrier_any(self, tasks: Iterable[Task], **options: Unpack[TaskOptions]) -> Task:
        """A task that ends once any of `tasks` has succeeded, and fails once all have failed."""
        return self._barrier_any(options_of(options), options_of({"after": tasks}))

    def after_stream(self, stream: Any, **options: Unpack[TaskOptions]) -> Task:
        """A task that ends when the work now in a CUDA stream has. Does not block.

        It takes a stream of PyTorch or CuPy, or a handle: 1 is the legacy default stream, and 2
        the calling thread's.
        """
        return self._after_stream(options_of(options), stream_handle(stream))

    def so_far(self) -> Task:
        """Stands for all that was submitted so far, for other tasks or asyncio to wait for."""
        return self._so_far()

    def wait(self, timeout: float | None = None) -> None:
        """Waits for all that was submitted so far. Raises the first failure not yet raised."""
        self._wait(timeout)

    def idle(self) -> bool:
        """Whether all that was submitted so far has ended. Never blocks."""
        return self._idle()

    def record(self, submissions: Callable[[], object]) -> Graph:
        """Calls `submissions()`. What it submits to this queue does not run, but becomes a Graph.

        No other thread may submit meanwhile.
        """
        recorded: list[tuple[Task, Kernel]] = []
        outer, self._recorded = self._recorded, recorded
        try:
            graph = Graph(self._record(submissions), self._device)
        finally:
            self._recorded = outer
        graph._kernels = {graph.node(task): kernel for task, kernel in recorded}
        return graph

    def _share_tensor(self, given: Any) -> Buffer | None:
        """For `submit`: a tensor as a Buffer, which is kept for the next task that is given it.

        None leaves `given` to `_submit`, which converts it or says what is wrong.
        """
        buffer = self._tensors.get(given)
        if buffer is None and _tensors.is_tensor(given):
            try:
                buffer = self._device._share(_arrays.from_tensor(given))
            except InvalidArgument:
                return None
            self._tensors.put(given, buffer)
            self._gpu = given.get_device()
        return buffer

    def _busy_tensor_stream(self) -> int | None:
        return None if self._gpu < 0 else _tensors.busy_stream(self._gpu)

    def _submit(self, kernel: Kernel, /, *arguments: Any, **options: Any) -> Task:
        device = self._device
        streams: set[int] = set()

        def share(array: Array) -> Buffer:
            if self._recorded is not None:
                return device._share_settled(array)
            if array.stream is not None:
                streams.add(array.stream)
            return device._share(array)

        if isinstance(kernel, Graph):
            return self.run(kernel, *arguments, **options)
        converted = require_kernel(kernel)._convert(arguments, share)
        of_task = {name: options.pop(name) for name in options.keys() & TASK_KEYS}
        launch = launch_of(options)
        producers = [self._after_stream(NO_OPTIONS, stream) for stream in streams]
        ties = options_of(of_task, producers) if of_task or producers else None
        task = self._kernel(ties, kernel, launch, converted)
        if self._recorded is not None:
            self._recorded.append((task, kernel))
        return task
