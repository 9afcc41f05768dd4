"""Devices."""

import os
from typing import Literal, Unpack

from . import _core, _info
from ._buffer import Allocator, Buffer, Memory, require_buffer
from ._errors import choice, natural
from ._graph import Graph
from ._program import CompileOptions, Program, compile_options
from ._queue import Queue
from ._signal import Signal


def devices() -> list[_info.DeviceInfo]:
    """Every device, best first. The CPU is always there, and absent_backends explains the rest."""
    return [_info.device_info(fields) for fields in _core.devices()]


def absent_backends() -> list[str]:
    """For each back end that offers no device, why: "cuda: no NVIDIA driver is installed"."""
    return _core.absent_backends()


class Device(Allocator):
    """A GPU or the CPU, with its executor. Every call is thread-safe.

    It closes when it and all that came from it are gone, once every task that can run has run.
    """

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
        the best.

        `workers` is the most multiprocessors or threads that resident tasks may take; 0 means all.
        On a `dedicated` device every queue is kept warm, and other libraries' CUDA calls that wait
        for the whole GPU take tens of milliseconds. `timestamps` turns them on for every queue.
        """
        name = "" if id is None else str(id)
        capacity = natural("trace_capacity", trace_capacity)
        return cls(
            _core.Device(name, natural("workers", workers, 32), dedicated, timestamps, capacity)
        )

    @property
    def workers(self) -> int:
        """The most multiprocessors or threads that resident tasks may take."""
        return self._core.workers()

    def __repr__(self) -> str:
        return f"<Device {self._info.id} ({self._info.name})>"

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
        non_blocking: bool = False,
    ) -> Queue:
        """In an `ordered` queue, each task starts after the one before has ended.

        `timestamps` are for Task.times and write_trace. While a queue with `keep_warm` lives, the
        executor does not park, so a task after a long pause starts as soon as any. Where ringlane
        sees the process's own CUDA calls, a queue orders with the default stream unless it is
        `non_blocking`.
        """
        return Queue(
            self,
            name=name,
            ordered=ordered,
            priority=choice("priority", priority, "high", "normal", "low"),
            capacity_tasks=natural("capacity_tasks", capacity_tasks),
            timestamps=timestamps,
            keep_warm=keep_warm,
            non_blocking=non_blocking,
        )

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
