"""The kernels that a pipeline runs on each page."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from . import _arguments, _arrays, _core
from ._buffer import Buffer, Shape, element_code, shape_of
from ._device import Device
from ._errors import InvalidArgument, choice, natural
from ._program import Kernel, require_kernel
from ._tasks import LaunchOptions, launch_of

_FIXED_PARAMETERS = 4
_JUNGFRAU_SHAPE = (512, 1024)


def convert_constants(kernel: Kernel, constants: Sequence[Any], device: Device) -> tuple[Any, ...]:
    own = kernel.info.parameters[_FIXED_PARAMETERS:]
    parameters = [each for each in own if not each.type.endswith("PageRef")]
    owner = f"after its first four, stage '{kernel.info.name}'"
    converted = _arguments.convert(owner, parameters, constants, device._share_settled)
    for each in converted:
        if isinstance(each, Buffer):
            each._settle()
        elif not isinstance(each, int | float | bytes | None):
            raise InvalidArgument(f"a stage cannot be given a {type(each).__name__}")
    return converted


class Stage:
    """An ordinary kernel that runs on every page, and the `constants` that follow its first four:

        __global__ void stage(const unsigned char* page, unsigned long long bytes,
                              unsigned long long sequence, unsigned char* out, ...)

    `page` is the output of the stage before, or the ring's page. `out` has `shape` and `dtype`, and
    starts as zeros unless the stage `fills_out`; with no shape it is null. An `independent` stage
    may work on several pages at once. The stage after an `observer` reads the observer's input.

    The input's dtype and `dtype` must be those that the kernel's pointers name, unless it may
    `reinterpret` them. With no `dtype`, `out` is bytes.
    """

    def __init__(
        self,
        kernel: Kernel,
        /,
        *constants: Any,
        shape: Shape | None = None,
        dtype: DTypeLike | None = None,
        independent: bool = False,
        observer: bool = False,
        fills_out: bool = False,
        reinterpret: bool = False,
        **launch: Unpack[LaunchOptions],
    ) -> None:
        self._kernel = require_kernel(kernel)
        self._constants = constants
        self._shape = (0,) if shape is None else shape_of(shape)
        self._dtype = np.dtype(np.uint8 if dtype is None else dtype)
        self._element = 0 if dtype is None else element_code(self._dtype)
        self._launch = launch_of(launch)
        self._observer = observer
        self._flags = independent, observer, fills_out, reinterpret
        self._built: _core.Stage | None = None
        _arrays.check_dtype(self._dtype)

    @property
    def _out_bytes(self) -> int:
        return math.prod(self._shape) * self._dtype.itemsize

    def _build(self, device: Device) -> _core.Stage:
        if self._built is not None:
            return self._built
        constants = convert_constants(self._kernel, self._constants, device)
        out_bytes = natural("a stage's output bytes", self._out_bytes)
        return _core.Stage(
            self._kernel,
            self._launch,
            out_bytes,
            constants,
            self._element,
            self._shape,
            *self._flags,
        )


def _built_in(core: _core.Stage, **output: Any) -> Stage:
    stage = Stage(Kernel(core.kernel()), **output)
    stage._built = core
    return stage


def checksum(device: Device, input_bytes: int = 4096) -> Stage:
    """An observer that gives the sum of its input's bytes. It is quickest for `input_bytes`."""
    core = _core.checksum(device._core, natural("input_bytes", input_bytes))
    return _built_in(core, shape=(), dtype=np.uint64, observer=True)


def jungfrau(device: Device, pedestal: Any, gain: Any) -> Stage:
    """Turns a JUNGFRAU module's frame into 512 x 1024 float32: (adc - pedestal) / gain.

    Each table is 3 x 512 x 1024 float32. Pixels of missing packets are NaN.
    """
    tables = [device.upload(each) for each in (pedestal, gain)]
    for table in tables:
        if table.dtype != np.float32 or table.shape != (3, *_JUNGFRAU_SHAPE):
            raise InvalidArgument(f"a table must be float32[3, 512, 1024], unlike {table}")
    core = _core.jungfrau(device._core, *tables)
    return _built_in(core, shape=_JUNGFRAU_SHAPE, dtype=np.float32)


def veto(
    device: Device, shape: Shape, dtype: DTypeLike, *, threshold: float, min_pixels: int = 1
) -> Stage:
    """Rejects an input of this shape and dtype with under `min_pixels` above the threshold."""
    element = np.dtype(dtype)
    pixel = choice("dtype", element.name, "uint8", "uint16", "float32")
    nbytes = math.prod(shape_of(shape)) * element.itemsize
    least = natural("min_pixels", min_pixels)
    return _built_in(_core.veto(device._core, nbytes, pixel, threshold, least))
