"""Devices."""

import math
import os
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import DTypeLike

from . import _arrays, _core, _info
from ._arrays import Array
from ._buffer import Buffer, Memory, Shape, require_buffer, shape_of
from ._errors import InvalidArgument, choice, natural
from ._graph import Graph
from ._program import CompileOptions, Program, compile_options
from ._queue import Queue
from ._signal import Signal
from ._tasks import NO_OPTIONS


def devices() -> list[_info.DeviceInfo]:
    """Every device, best first. The CPU is always there, and absent_backends explains the rest."""
    return [_info.device_info(fields) for fields in _core.devices()]


def absent_backends() -> list[str]:
    """For each back end that offers no device, why: "cuda: no NVIDIA driver is installed"."""
    return _core.absent_backends()


class Device:
    """A GPU or the CPU, with its executor. Every call is thread-safe.

    It closes when it and all that came from it are gone, which cancels tasks that have not started.
    """

    def __init__(self, core: _core.Device) -> None:
        self._core = core
        self._info = _info.device_info(core.describe())

    @classmethod
    def open(
        cls,
        id: str | int | None = None,
        *,
        workers: int = 0,
        dedicated: bool = False,
        timestamps: bool = False,
        trace_capacity: int = 262_144,
    ) -> "Device":
        """Opens "cuda:0", "cpu", "opencl:1" or an index in devices(); else RINGLANE_DEVICE's, or
        the best. Each call starts an executor of its own.

        `workers` is the executor's size: by default, an eighth of a GPU or all of a CPU. A
        `dedicated` one never pauses, so other libraries' CUDA calls that wait for the whole GPU
        block until the device closes. `timestamps` turns them on for every queue.
        """
        name = "" if id is None else str(id)
        capacity = natural("trace_capacity", trace_capacity)
        return cls(
            _core.Device(name, natural("workers", workers, 32), dedicated, timestamps, capacity)
        )

    @property
    def info(self) -> _info.DeviceInfo:
        return self._info

    @property
    def capabilities(self) -> _info.Capabilities:
        return self._info.capabilities

    @property
    def workers(self) -> int:
        """The executor's multiprocessors or threads."""
        return self._core.workers()

    def __repr__(self) -> str:
        return f"<Device {self._info.id} ({self._info.name})>"

    def empty(self, shape: Shape, dtype: DTypeLike = float, *, memory: Memory = "device") -> Buffer:
        """A Buffer with undefined contents. The host and kernels both reach "host" memory."""
        sizes, element = shape_of(shape), np.dtype(dtype)
        _arrays.check_dtype(element)
        nbytes = natural("a Buffer's bytes", math.prod(sizes) * element.itemsize, 63)
        on_host = choice("memory", memory, "device", "host") == 1
        return Buffer(self._core.allocate(nbytes, on_host), self, sizes, element)

    def zeros(self, shape: Shape, dtype: DTypeLike = float, *, memory: Memory = "device") -> Buffer:
        """A Buffer of zeros."""
        buffer = self.empty(shape, dtype, memory=memory)
        buffer._fill(b"\0")
        return buffer

    def upload(self, array: Any, *, memory: Memory = "device") -> Buffer:
        """A new Buffer with a copy of `array`, and its shape and dtype."""
        if isinstance(array, Buffer):
            source: Any = array
            array._settle()
        elif (source := _arrays.on_host(array)) is None:
            source = self.wrap(array)
        buffer = self.empty(source.shape, source.dtype.newbyteorder("="), memory=memory)
        buffer.upload(source)
        return buffer

    def wrap(self, array: Any) -> Buffer:
        """A Buffer that shares a contiguous array's memory, and keeps it alive.

        It waits for the work that is now in the producer's CUDA stream. Ordering later work is up
        to the caller: see Queue.after_stream. A GPU pins the memory of an array on the host.
        """
        if isinstance(array, Buffer) and array.device is self:
            return array
        described = _arrays.describe(array)
        if described is None:
            raise InvalidArgument(
                f"{type(array).__name__} has no memory to share; pass an array, or use upload"
            )
        self._await_stream(described)
        return self._share(described, may_pin=True)

    def compile(self, source: str, **options: Unpack[CompileOptions]) -> Program:
        """Compiles CUDA C++, PTX or OpenCL C, whichever the device takes."""
        return Program(self._core.compile(source, compile_options(options)), self)

    def compile_file(
        self, path: str | os.PathLike[str], **options: Unpack[CompileOptions]
    ) -> Program:
        """Compiles a file of source, or loads one of a binary."""
        return Program(self._core.compile_file(os.fspath(path), compile_options(options)), self)

    def load(self, binary: bytes) -> Program:
        """Loads what ringlane.compile gave, a cubin or a fatbin. Needs no compiler."""
        return Program(self._core.load(binary), self)

    def make_queue(
        self,
        name: str = "",
        *,
        ordered: bool = True,
        priority: Literal["high", "normal", "low"] = "normal",
        capacity_tasks: int = 4096,
        timestamps: bool = False,
        keep_warm: bool = False,
    ) -> Queue:
        """In an `ordered` queue, each task starts after the one before has ended.

        `timestamps` are for Task.times and write_trace. While a queue with `keep_warm` lives, the
        executor does not park, so a task after a long pause starts as soon as any.
        """
        rank = choice("priority", priority, "high", "normal", "low")
        capacity = natural("capacity_tasks", capacity_tasks)
        return Queue(self, name, ordered, rank, capacity, timestamps, keep_warm)

    def make_graph(self) -> Graph:
        """An empty Graph."""
        return Graph(self._core.make_graph(), self)

    def make_signal(self, initial: int = 0, *, name: str = "", home: Memory = "host") -> Signal:
        """Either `home` works for everything; choose the side that changes the value most."""
        side = choice("home", home, "host", "device")
        return Signal(self._core.make_signal(name, natural("a signal's value", initial), side))

    def open_shared_signal(self, name: str) -> Signal:
        """The signal that all of this user's processes know by `name`. It starts as 0."""
        return Signal(self._core.open_shared_signal(name))

    @staticmethod
    def remove_shared_signal(name: str) -> None:
        """Frees the name. Those who have the signal open keep it."""
        _core.remove_shared_signal(name)

    def watch(self, word: Buffer) -> Signal:
        """A signal whose value is the first 8 bytes of `word`, which hardware may write."""
        require_buffer("the word", word)._check_writable()
        return Signal(self._core.watch(word))

    def report(self) -> list[_info.KernelReport]:
        """The paths that the kernels' tasks have taken, and why."""
        return [_info.KernelReport(**row) for row in self._core.report()]

    def dump(self) -> str:
        """Each task that has not ended, what it awaits and the value seen. For people."""
        return self._core.dump()

    def parked(self) -> bool:
        """Whether the executor has stopped for want of work, and so uses no CPU and no GPU."""
        return self._core.parked()

    def read_clock(self) -> _info.ClockReading:
        """The device's clock beside the host's."""
        return _info.ClockReading(*self._core.read_clock())

    def write_trace(self, path: str | os.PathLike[str]) -> _info.TraceSummary:
        """Writes the ended tasks of queues that take timestamps as Chrome's trace JSON."""
        return _info.TraceSummary(*self._core.write_trace(os.fspath(path)))

    def _check_place(self, array: Array, may_pin: bool = False) -> None:
        here = self._info
        if array.place == "cpu":
            if not may_pin and not here.capabilities.host_memory:
                raise InvalidArgument(
                    f"the array is on the host, not on {here.id}; copy it with Device.upload, or "
                    "pin it with Device.wrap"
                )
        elif array.place not in (here.id, here.backend):
            raise InvalidArgument(
                f"the array is on {array.place}, not on {here.id}; move it, or open that device"
            )

    def _await_stream(self, array: Array) -> None:
        if array.stream is not None:
            self._check_place(array)
            self.make_queue("arrays", capacity_tasks=64)._after_stream(
                NO_OPTIONS, array.stream
            ).wait()

    def _share(self, array: Array, may_pin: bool = False) -> Buffer:
        """Ordering it after `array.stream` is up to the caller."""
        self._check_place(array, may_pin)
        _arrays.check_dtype(array.dtype)
        if not array.is_contiguous():
            raise InvalidArgument(
                f"the array is not contiguous (shape {array.shape}, strides {array.strides}), as "
                "when it is transposed or sliced; pass a contiguous copy"
            )
        if array.address % array.dtype.alignment != 0:
            raise InvalidArgument(f"the array is not aligned for {array.dtype}; pass a copy")
        core = self._core.wrap(array.address, array.nbytes, array.owner)
        return Buffer(core, self, array.shape, array.dtype, array.readonly)

    def _share_settled(self, array: Array) -> Buffer:
        self._await_stream(array)
        return self._share(array)
