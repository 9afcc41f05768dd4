"""Takes matrices from any library, and gives results back in the same one."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _arrays, _tensors
from ._arrays import Array, Dtype
from ._buffer import Buffer
from ._device import Device
from ._errors import InvalidArgument

Shape = tuple[int, ...]
Dense = tuple[int, Any]
"""The address of a C-contiguous array, and the array."""
Strided = tuple[int, Any, int, int, int, int]
"""An address, its owner, the columns, and the bytes from one matrix, row and column to the next."""


class Library:
    """Where a caller's array came from. This base serves a GPU's arrays through Buffers."""

    def __init__(self, convert: Callable[[Any], Any] | None = None) -> None:
        self._convert = convert

    def empty(self, device: Device, shape: Shape, dtype: Dtype) -> Dense:
        buffer = device.empty(shape, dtype)
        return buffer.address, buffer

    def busy_stream(self) -> int | None:
        """A stream whose work may still use what `empty` gives."""
        return None

    def own_stream(self) -> int | None:
        """The current stream, if only its later work can reuse the memory that `empty` gives."""
        return None

    def deliver(self, result: Any) -> Any:
        """What `empty` gave, as the caller gets it."""
        return result if self._convert is None else self._convert(result)


class _Host(Library):
    def empty(self, device: Device, shape: Shape, dtype: Dtype) -> Dense:
        if not device.capabilities.host_memory:
            return super().empty(device, shape, dtype)
        array = np.empty(shape, dtype)
        return array.__array_interface__["data"][0], array

    def deliver(self, result: Any) -> Any:
        return super().deliver(result.numpy() if isinstance(result, Buffer) else result)


class _Torch(Library):
    def __init__(self, gpu: int, dtype: Any) -> None:
        super().__init__()
        self._gpu = gpu
        self._like = sys.modules["torch"].empty(0, dtype=dtype, device=f"cuda:{gpu}")

    def empty(self, device: Device, shape: Shape, dtype: Dtype) -> Dense:
        tensor = self._like.new_empty(shape)
        return tensor.data_ptr(), tensor

    def busy_stream(self) -> int | None:
        return _tensors.busy_stream(self._gpu)

    def own_stream(self) -> int | None:
        return _tensors.current_stream(self._gpu)


class _CuPy(Library):
    def __init__(self, gpu: Any) -> None:
        super().__init__()
        self._gpu = gpu

    def empty(self, device: Device, shape: Shape, dtype: Dtype) -> Dense:
        with self._gpu:
            array = sys.modules["cupy"].empty(shape, dtype)
        return array.data.ptr, array

    def busy_stream(self) -> int | None:
        return _arrays.busy_cupy_stream(self._gpu.id)


NUMPY: Library = _Host()
_torch_on = functools.cache(_Torch)


def library_of(given: Any, array: Array) -> Library:
    on_host = array.place == "cpu"
    if _tensors.is_tensor(given):
        if on_host:
            return _Host(sys.modules["torch"].from_numpy)
        return _torch_on(given.get_device(), given.dtype)
    if isinstance(given, np.ndarray):
        return NUMPY
    if isinstance(given, Buffer):
        device = given.device
        if on_host:
            return _Host(device.upload)
        return Library(lambda result: result if result.device is device else device.upload(result))
    if _arrays.is_cupy(given):
        return _CuPy(given.device)
    convert = None
    if hasattr(given, "__dlpack__") and hasattr(given, "__array_namespace__"):
        convert = given.__array_namespace__().from_dlpack
    return _Host(convert) if on_host else Library(convert)


def describe(given: Any, dtype: Dtype | None = None) -> Array:
    """An array of float32 or float64. On the host it is converted to `dtype`, or as NumPy does."""
    if isinstance(given, Buffer) and not given._is_on_host():
        array = _describe_buffer(given) if given.device.capabilities.native_streams else None
        given = given if array else given.numpy()
    else:
        array = _arrays.describe(given)
    if array is None or array.place == "cpu":
        host = np.asarray(given) if array is None else array.numpy()
        own = np.dtype(float) if host.dtype.kind in "iub" else host.dtype.newbyteorder("=")
        check_real(own)
        wanted = own if dtype is None else dtype
        if host.dtype != wanted or not host.flags.aligned:
            host = host.astype(wanted)
        return _arrays.from_numpy(host)
    check_real(array.dtype)
    if dtype is not None and array.dtype != dtype:
        raise InvalidArgument(f"the array holds {array.dtype}; convert it to {dtype}")
    if (array.address | math.gcd(*array.strides)) % array.dtype.itemsize:
        raise InvalidArgument("the array is not aligned for its dtype; pass a copy")
    return array


def _describe_buffer(buffer: Buffer) -> Array:
    buffer._settle()
    strides = _arrays.dense_strides(buffer.shape, buffer.dtype.itemsize)
    place = buffer.device.info.id
    return Array(buffer.address, buffer.shape, strides, buffer.dtype, True, buffer, place)


def check_real(dtype: Dtype) -> None:
    if dtype.char not in "fd":
        raise InvalidArgument(f"the array holds {dtype}; convert it to float32 or float64")


def operand(given: Any, array: Array, batch_axes: int, device: Device) -> tuple[Strided, list[int]]:
    """`array` where `device` can read it, and the streams that are still making it.

    After the batch's axes it has one for the rows, and may have one for the columns.
    """
    if array.place == "cpu" and not device.capabilities.host_memory:
        array = _describe_buffer(device.upload(array.numpy()))
    else:
        device._check_place(array)
    step = _batch_stride(array, batch_axes)
    if step is None:
        array = _contiguous(given, array)
        step = _batch_stride(array, batch_axes) or 0
    strides = array.strides
    columns = (array.shape[-1], strides[-1]) if len(strides) > batch_axes + 1 else (1, 0)
    strided = array.address, array.owner, columns[0], step, strides[batch_axes], columns[1]
    return strided, [] if array.stream is None else [array.stream]


def _batch_stride(array: Array, batch_axes: int) -> int | None:
    """From one matrix to the next, if that is the same throughout."""
    if batch_axes < 2:
        return array.strides[0] if batch_axes else 0
    sizes = zip(array.shape[:batch_axes], array.strides, strict=False)
    axes = [(size, stride) for size, stride in sizes if size != 1]
    step = axes[-1][1] if axes else 0
    for axis, (_, stride) in enumerate(axes):
        if stride != step * math.prod(size for size, _ in axes[axis + 1 :]) and array.nbytes:
            return None
    return step


def _contiguous(given: Any, array: Array) -> Array:
    if array.place == "cpu":
        return _arrays.from_numpy(np.ascontiguousarray(array.numpy()))
    if _tensors.is_tensor(given):
        return describe(given.contiguous())
    if _arrays.is_cupy(given):
        return describe(given.copy("C"))
    raise InvalidArgument("the batch's matrices are unevenly spaced; pass a contiguous copy")
