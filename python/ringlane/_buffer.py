"""Buffers, what makes them, and the protocols by which other libraries share them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _arrays, _core, _info
from ._arrays import Array, Dtype
from ._errors import InvalidArgument, choice, natural
from ._tasks import NO_OPTIONS

if TYPE_CHECKING:
    from ._device import Device

Memory = Literal["device", "host"]
Shape = int | Sequence[int]


def element_code(dtype: Dtype) -> int:
    """A type of number as the C++ side takes it, or 0 for structs and the like."""
    return ord(dtype.kind) * 256 + dtype.itemsize if dtype.kind in "biufc" else 0


def shape_of(shape: Shape) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, Sequence) else [shape]
    return tuple(natural("an axis", size, 63) for size in sizes)


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A view if the array is contiguous, else a copy."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class Buffer(_core.Buffer):
    """A C-contiguous array that a Device's kernels can use.

    It may be dropped at any time: its memory stays until the tasks that were given it have ended.
    NumPy, CuPy, PyTorch and others share it without a copy, after those tasks. `upload`, `fill`
    and `copy_from` wait for them too.
    """

    __slots__ = ("__weakref__", "_device", "_dtype", "_ignored", "_readonly", "_shape")

    def __init__(
        self,
        core: _core.Buffer,
        device: "Allocator",
        shape: tuple[int, ...],
        dtype: Dtype,
        readonly: bool = False,
    ) -> None:
        super().__init__(core, element_code(dtype), readonly)
        self._device = device
        self._shape = shape
        self._dtype = dtype
        self._readonly = readonly
        self._ignored: BaseException | None = None

    @property
    def device(self) -> "Device":
        return cast("Device", self._device)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> Dtype:
        return self._dtype

    @property
    def readonly(self) -> bool:
        return self._readonly

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self._size_bytes()

    @property
    def memory(self) -> Memory:
        """Where it is. The host and kernels both reach "host" memory."""
        return "host" if self._in_host_memory() else "device"

    @property
    def address(self) -> int:
        """Where kernels see it, for pointers inside structs."""
        return self._address()

    def __repr__(self) -> str:
        return f"<Buffer {self._dtype}{list(self._shape)} on {self._device.info.id}>"

    def __len__(self) -> int:
        if not self._shape:
            raise InvalidArgument("a Buffer with no axes has no length")
        return self._shape[0]

    def __getitem__(self, index: int | slice) -> "Buffer":
        """A view of one step of the first axis, or of several that are adjacent."""
        if isinstance(index, tuple) or (isinstance(index, slice) and index.step not in (None, 1)):
            raise InvalidArgument("a Buffer is contiguous: index only its first axis, with no step")
        chosen = range(len(self))[index]
        first, lead = (chosen.start, (len(chosen),)) if isinstance(chosen, range) else (chosen, ())
        step_bytes = math.prod(self._shape[1:]) * self._dtype.itemsize
        part = self._view(first * step_bytes, math.prod(lead) * step_bytes)
        return Buffer(part, self._device, lead + self._shape[1:], self._dtype, self._readonly)

    def view(self, dtype: DTypeLike | None = None, shape: Shape | None = None) -> "Buffer":
        """The same bytes as another dtype or shape. Without a shape, the view has one axis."""
        new = self._dtype if dtype is None else np.dtype(dtype)
        _arrays.check_dtype(new)
        sizes = (self.nbytes // new.itemsize,) if shape is None else shape_of(shape)
        if math.prod(sizes) * new.itemsize != self.nbytes:
            raise InvalidArgument(f"{self} has {self.nbytes} bytes, unlike {new}{list(sizes)}")
        if self._address() % new.alignment != 0:
            raise InvalidArgument(f"{self} is not aligned to the {new.alignment} bytes of {new}")
        return Buffer(self, self._device, sizes, new, self._readonly)

    def numpy(self, *, wait: bool = True) -> NDArray[Any]:
        """A copy of the contents, once the tasks that were given this buffer have ended.

        It raises their failure, if no wait has yet. With `wait=False`, a copy of what it holds now.
        """
        if not wait:
            return self._snapshot()
        self._settle()
        array = np.empty(self._shape, self._dtype)
        self._download(as_bytes(array))
        return array

    def upload(self, array: Any) -> None:
        """Replaces the contents with an array of the same shape and dtype."""
        host = None if isinstance(array, Buffer) else _arrays.on_host(array)
        if host is None:
            self.copy_from(self._device.wrap(array) if not isinstance(array, Buffer) else array)
            return
        self._check_source(host.shape, host.dtype.newbyteorder("="))
        self._upload(as_bytes(host.astype(self._dtype, copy=False)))

    def copy_from(self, source: "Buffer") -> None:
        """Replaces the contents with those of a like Buffer, which may be on another device."""
        self._check_source(require_buffer("the source", source).shape, source.dtype)
        self._copy_from(source)

    def fill(self, value: Any) -> None:
        """Sets every element."""
        self._fill(self._pattern(value))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        error, self._ignored = self._ignored, None
        if error is not None:
            raise error
        if self._is_on_host():
            return (np.array if copy else np.asarray)(self._host_view(), dtype)
        if copy is False:
            raise InvalidArgument(f"{self} is out of the host's reach; copy it with numpy()")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._is_on_host():
            return _arrays.CPU, 0
        if not self._device.capabilities.native_streams:
            raise BufferError(f"{self} cannot be shared with other libraries; copy it with numpy()")
        return _arrays.CUDA, int(self._device.info.id.partition(":")[2])

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        here = self.__dlpack_device__()
        there = here if dl_device is None else tuple(dl_device)
        if there == (_arrays.CPU, 0) and (copy or (there != here and copy is None)):
            return self.numpy().__dlpack__()  # NumPy takes max_version only from 2.1 on.
        if there != here:
            raise BufferError(f"{self} is not on DLPack's device {there}")
        if self._dtype.kind not in _arrays.TYPE_CODES:
            raise BufferError(f"DLPack has no dtype {self._dtype}; view the buffer as bytes")
        if self._readonly and not copy and (max_version or (0,))[0] < 1:
            raise BufferError(f"{self} is read-only, which DLPack can say only from version 1.0")
        if copy or stream != -1:
            self._settle()
        shared = self._device.upload(self) if copy else self
        code, bits = _arrays.TYPE_CODES[self._dtype.kind], 8 * self._dtype.itemsize
        return shared._exporter(self._shape, code, bits, *here).__dlpack__(max_version=max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._device.capabilities.native_streams:
            raise AttributeError(f"{self} is not on a CUDA device")
        self._settle()
        return {
            "version": 3,
            "shape": self._shape,
            "typestr": self._dtype.str,
            "descr": self._dtype.descr,
            "data": (self._address() if self.nbytes else 0, self._readonly),
            "strides": None,
            "stream": None,
        }

    def _is_on_host(self) -> bool:
        return self._device.capabilities.host_memory or self._in_host_memory()

    def _settle(self) -> None:
        """Holding the consumer's stream instead would hang it, if it then loaded a kernel."""
        for task in self._to_await():
            task.wait()

    def _buffer_protocol(self) -> NDArray[Any]:
        """NumPy ignores what this raises and tries `__array__`, which therefore raises it again."""
        self._ignored = None
        try:
            return self._host_view()
        except BufferError:
            raise
        except BaseException as error:
            self._ignored = error
            raise

    def _host_view(self) -> NDArray[Any]:
        if not self._is_on_host():
            raise BufferError(f"{self} is out of the host's reach; copy it with numpy()")
        self._settle()
        return self._in_place()

    def _in_place(self) -> NDArray[Any]:
        exporter = self._exporter((self.nbytes,), _arrays.TYPE_CODES["u"], 8, _arrays.CPU, 0)
        return np.asarray(exporter).view(self._dtype).reshape(self._shape)

    def _snapshot(self) -> NDArray[Any]:
        """A download follows the buffer's tasks, but another queue's copy does not."""
        if self._is_on_host():
            return self._in_place().copy()
        staging = self._device.empty(self._shape, self._dtype, memory="host")
        self._device._side_queue()._copy(NO_OPTIONS, staging, self).wait()
        return staging.numpy()

    def _check_writable(self) -> None:
        if self._readonly:
            raise InvalidArgument(f"{self} is read-only; write to a copy, from Device.upload")

    def _check_source(self, shape: tuple[int, ...], dtype: Dtype) -> None:
        self._check_writable()
        if shape != self._shape or dtype != self._dtype:
            raise InvalidArgument(
                f"{self} cannot take {dtype}{list(shape)}; convert the source, or use a view"
            )

    def _pattern(self, value: Any) -> bytes:
        self._check_writable()
        try:
            with np.errstate(over="raise", invalid="raise"):
                element = np.array(value, self._dtype)
            fits = element.ndim == 0 and (self._dtype.kind not in "iub" or element.item() == value)
        except (ArithmeticError, TypeError, ValueError):
            fits = False
        if not fits:
            raise InvalidArgument(
                f"{self} cannot be filled with {value!r}, which is no {self.dtype}"
            )
        return element.tobytes()


class Allocator:
    """The part of a Device that makes Buffers. Queues, graphs and programs need no more of one."""

    def __init__(self, core: _core.Device) -> None:
        self._core = core
        self._info = _info.device_info(core.describe())

    @property
    def info(self) -> _info.DeviceInfo:
        return self._info

    @property
    def capabilities(self) -> _info.Capabilities:
        return self._info.capabilities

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

    def _side_queue(self) -> _core.Queue:
        """A new queue, which is ordered with nothing."""
        return _core.Queue(self._core, name="arrays", capacity_tasks=64, non_blocking=True)

    def _await_stream(self, array: Array) -> None:
        if array.stream is not None:
            self._check_place(array)
            self._side_queue()._after_stream(NO_OPTIONS, array.stream).wait()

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


def require_buffer(name: str, given: object) -> Buffer:
    if not isinstance(given, Buffer):
        raise InvalidArgument(
            f"{name} must be a Buffer, not {type(given).__name__}; use Device.upload or Device.wrap"
        )
    return given
