"""A batch's Cholesky factors on their device, and the calls on them."""

import math
import weakref
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _core, _matrices
from ._arrays import Array, Dtype
from ._buffer import Buffer
from ._device import Device
from ._errors import InvalidArgument, NotPositiveDefinite
from ._matrices import Library, Shape

T = TypeVar("T")

A, L, L_TRANSPOSED = range(3)  # linalg::System.

# Neither needs a lock: a thread takes a handle with one pop, and a second Device does no harm.
_devices: dict[str, Device] = {}
_idle_handles: weakref.WeakKeyDictionary[Device, list[_core.Handle]] = weakref.WeakKeyDictionary()


def default_device(place: str) -> Device:
    return _devices.get(place) or _devices.setdefault(place, Device.open(place))


def clear_cache() -> None:
    _idle_handles.clear()
    _devices.clear()


def _call(device: Device, method: Callable[..., T], *arguments: object) -> T:
    """After an exception the handle's tasks may still be running, so it is not used again."""
    idle = _idle_handles.setdefault(device, [])
    try:
        handle = idle.pop()
    except IndexError:
        handle = _core.Handle(device._core)
    result = method(handle, *arguments)
    idle.append(handle)
    return result


def check_square(shape: Shape) -> None:
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise InvalidArgument(f"the shape {shape} is not that of a square matrix, or of a batch")


def count_columns(name: str, shape: Shape, a: Shape) -> int:
    """Of a vector, or of several, for each of the matrices `a`."""
    if shape == a[:-1]:
        return 1
    if shape[:-1] != a[:-1]:
        raise InvalidArgument(
            f"{name} has the shape {shape}; for matrices of {a} it must be {a[:-1]}, or have one "
            "more axis"
        )
    return shape[-1]


def _choose_device(given: Any, array: Array, device: Device | None) -> Device:
    if isinstance(device, Device):
        return device
    if device is not None:
        raise InvalidArgument(f"device cannot be {device!r}; pass what Device.open gives")
    if isinstance(given, Buffer) and given.device.capabilities.cuda_source:
        return given.device
    return default_device(array.place)


class Factors:
    """Each is dense, with zeros in the other triangle. `library` is that of the matrices."""

    __slots__ = (
        "_form",
        "_stream",
        "device",
        "dtype",
        "library",
        "memory",
        "shape",
        "shifts",
        "upper",
    )

    def __init__(
        self, device: Device, library: Library, shape: Shape, dtype: Dtype, upper: bool
    ) -> None:
        """With undefined contents."""
        self.device = device
        self.library = library
        self.shape = shape
        self.dtype = dtype
        self.upper = upper
        self.memory = library.empty(device, shape, dtype)
        self.shifts: list[float] | None = None
        self._form = dtype.itemsize == 8, math.prod(shape[:-2]), shape[-1], upper
        self._stream = library.own_stream()

    @classmethod
    def of(cls, a: Any, upper: bool, device: Device | None, first_jitter: float | None) -> Self:
        """Factors `a`. A `first_jitter` of 0 asks for the default shifts."""
        array = _matrices.describe(a)
        check_square(array.shape)
        device = _choose_device(a, array, device)
        source, streams = _matrices.operand(a, array, len(array.shape) - 2, device)
        self = cls(device, _matrices.library_of(a, array), array.shape, array.dtype, bool(upper))
        self.shifts, failure = _call(
            device, _core.Handle.factor, streams, self._form, source, self.memory, first_jitter
        )
        if failure is not None:
            matrix, pivot, entry = failure
            cause = ""
            if entry is not None:
                cause = f"its entry [{entry[0]}, {entry[1]}] is {entry[2]}"
            elif self.shifts is not None:
                cause = f"pivot {pivot} is not positive, even with {self.shifts[matrix]:.3g} added"
            raise NotPositiveDefinite(pivot, self._index(matrix), cause)
        return self

    @classmethod
    def restore(cls, factor: Any, upper: bool) -> Self:
        """From a copy of what `copy_out` gave."""
        array = _matrices.describe(factor)
        device = _choose_device(factor, array, None)
        if array.place == "cpu":  # Pickling may have changed its order.
            array = _matrices.describe(np.ascontiguousarray(array.numpy()))
        source, streams = _matrices.operand(factor, array, len(array.shape) - 2, device)
        self = cls(device, _matrices.library_of(factor, array), array.shape, array.dtype, upper)
        _call(device, _core.Handle.copy, streams, self._form, source[:2], self.memory)
        return self

    def clone(self) -> "Factors":
        other = Factors(self.device, self.library, self.shape, self.dtype, self.upper)
        other.shifts = self.shifts
        _call(self.device, _core.Handle.copy, self._busy(), self._form, self.memory, other.memory)
        return other

    def give_away(self) -> Any:
        """The factors in their library, without a copy where that is possible."""
        return self.library.deliver(self.memory[1])

    def copy_out(self) -> Any:
        return self.clone().give_away()

    def solve(self, b: Any, system: int, blocks: bool = True) -> Any:
        array = _matrices.describe(b, self.dtype)
        count_columns("b", array.shape, self.shape)
        sides, streams = _matrices.operand(b, array, len(self.shape) - 2, self.device)
        library = _matrices.library_of(b, array)
        x = library.empty(self.device, array.shape, self.dtype)
        self._start(_core.Handle.solve, streams, None if blocks else library, system, sides, x)
        return library.deliver(x[1])

    def inverse(self, blocks: bool = True) -> Any:
        result = self.library.empty(self.device, self.shape, self.dtype)
        self._start(_core.Handle.inverse, self._busy(), None if blocks else self.library, result)
        return self.library.deliver(result[1])

    def log_determinant(self) -> NDArray[np.float64]:
        result = np.empty(self.shape[:-2])
        _call(self.device, _core.Handle.log_determinant, self._form, self.memory, result)
        return result

    def write_log_determinant(self, tensor: Any) -> None:
        """To a new float64 tensor on the factors' GPU."""
        array = _matrices.describe(tensor)
        streams = [] if array.stream is None else [array.stream]
        library = _matrices.library_of(tensor, array)
        self._start(_core.Handle.write_log_determinant, streams, library, (array.address, tensor))

    def update(self, v: Any, downdate: bool) -> None:
        array = _matrices.describe(v, self.dtype)
        count_columns("v", array.shape, self.shape)
        vectors, streams = _matrices.operand(v, array, len(self.shape) - 2, self.device)
        info = _call(
            self.device, _core.Handle.update, streams, self._form, self.memory, vectors, downdate
        )
        for matrix, pivot in enumerate(info):
            if pivot != 0 and downdate:
                cause = (
                    f"pivot {pivot} would not be positive after the downdate, so nothing changed"
                )
                raise NotPositiveDefinite(pivot, self._index(matrix), cause)
            if pivot != 0:
                where = f" for matrix {list(self._index(matrix))}" if self.shape[:-2] else ""
                raise InvalidArgument(f"v is not finite, or too large{where}; nothing was changed")

    def _busy(self) -> list[int]:
        stream = self.library.busy_stream()
        return [] if stream is None else [stream]

    def _start(
        self,
        method: Callable[..., None],
        streams: list[int],
        library: Library | None,
        *operands: object,
    ) -> None:
        """Reads the factors. With the result's `library`, its stream may wait instead.

        That must be the factors' own stream. On any other, their memory could be freed and reused
        while the call still reads it.
        """
        waiter = self._stream if library and library.own_stream() == self._stream else None
        _call(self.device, method, streams, waiter, self._form, self.memory, *operands)

    def _index(self, matrix: int) -> Shape:
        return tuple(map(int, np.unravel_index(matrix, self.shape[:-2])))
