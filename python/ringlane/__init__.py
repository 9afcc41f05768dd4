"""Runs unchanged GPU kernels with microsecond latency.

    device = ringlane.Device.open()
    saxpy = device.compile(source).kernel("saxpy")
    x, y = device.upload(xs), device.upload(ys)
    device.make_queue().submit(saxpy, 2.0, x, y, n, grid=4, block=256).wait()
    y.numpy()

`ringlane.stream` runs kernels on an instrument's pages, and `ringlane.linalg` factors matrices.
"""

from . import _core, _nvrtc, linalg, stream
from ._arguments import Indirect
from ._buffer import Buffer
from ._core import Condition, Local, Task, Update
from ._device import Device, absent_backends, devices
from ._errors import (
    Cancelled,
    CompileError,
    DeviceLost,
    Error,
    InvalidArgument,
    NotPositiveDefinite,
    OutOfMemory,
    TaskFailed,
    Timeout,
    Unsupported,
)
from ._graph import Graph
from ._info import (
    Capabilities,
    ClockReading,
    DeviceInfo,
    KernelInfo,
    KernelReport,
    Parameter,
    TraceSummary,
)
from ._program import CompileOptions, Kernel, Program, compile
from ._queue import Queue
from ._signal import Signal
from ._tasks import LaunchOptions, Predicate, TaskOptions, TaskTimes
from .linalg import cholesky

__version__: str = _core.version()

_nvrtc.add_python_folders()

__all__ = [
    "Buffer",
    "Cancelled",
    "Capabilities",
    "ClockReading",
    "CompileError",
    "CompileOptions",
    "Condition",
    "Device",
    "DeviceInfo",
    "DeviceLost",
    "Error",
    "Graph",
    "Indirect",
    "InvalidArgument",
    "Kernel",
    "KernelInfo",
    "KernelReport",
    "LaunchOptions",
    "Local",
    "NotPositiveDefinite",
    "OutOfMemory",
    "Parameter",
    "Predicate",
    "Program",
    "Queue",
    "Signal",
    "Task",
    "TaskFailed",
    "TaskOptions",
    "TaskTimes",
    "Timeout",
    "TraceSummary",
    "Unsupported",
    "Update",
    "absent_backends",
    "cholesky",
    "compile",
    "devices",
    "linalg",
    "stream",
]

# So that tracebacks and pickles use the public names.
for _name in __all__:
    if getattr(globals()[_name], "__module__", "").startswith("ringlane._"):
        globals()[_name].__module__ = __name__
