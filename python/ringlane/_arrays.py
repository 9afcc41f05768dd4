"""Other libraries' arrays, described in one way whatever protocol they speak."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _core, _tensors
from ._errors import InvalidArgument

Dtype = np.dtype[Any]

# DLPack's numbers.
CPU, CUDA, CUDA_HOST = 1, 2, 3
TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
LEGACY_STREAM = 1

ANY_GPU = "cuda"  # __cuda_array_interface__ does not say which; wrapping finds out.


class Array(NamedTuple):
    """Memory that `owner` keeps alive. `strides` are in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Dtype
    readonly: bool
    owner: object
    place: str = "cpu"
    stream: int | None = None
    """The CUDA stream that has to be followed before the memory is used."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def is_contiguous(self) -> bool:
        dense = dense_strides(self.shape, self.dtype.itemsize)
        axes = zip(self.shape, self.strides, dense, strict=True)
        return 0 in self.shape or all(size == 1 or has == wanted for size, has, wanted in axes)

    def numpy(self) -> NDArray[Any]:
        """A view, if it is on the host or has no elements."""
        if isinstance(self.owner, np.ndarray):
            return np.asarray(self.owner)
        return np.asarray(self) if self.nbytes else np.empty(self.shape, self.dtype)

    @property
    def __array_interface__(self) -> dict[str, object]:
        return {
            "version": 3,
            "data": (self.address, self.readonly),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
        }


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_cupy(given: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(given, cupy.ndarray)


def busy_cupy_stream(gpu: int) -> int | None:
    """CuPy's current stream on that GPU, unless all its work has ended."""
    cuda = sys.modules["cupy"].cuda
    stream = cuda.get_current_stream(gpu)
    # The default stream answers for whichever GPU is current.
    return None if cuda.runtime.getDevice() == gpu and stream.done else int(stream.ptr)


def describe(given: Any) -> Array | None:
    """None if `given` is no array."""
    if isinstance(given, np.ndarray):
        return from_numpy(given)
    if _tensors.is_tensor(given):
        return from_tensor(given)
    if is_cupy(given):
        return _from_cupy(given)
    if hasattr(given, "__dlpack__"):
        try:
            return _from_dlpack(given)
        except BufferError as error:  # DLPack has no structs, for one.
            if not hasattr(given, "__cuda_array_interface__"):
                raise InvalidArgument(f"the array cannot be shared: {error}") from error
    if interface := getattr(given, "__cuda_array_interface__", None):
        return _from_cuda_interface(interface, given)
    try:
        return from_numpy(np.asarray(memoryview(given)))
    except TypeError:
        return None


def on_host(given: Any) -> NDArray[Any] | None:
    """`given` as NumPy sees it, or None if it is on a GPU."""
    if isinstance(given, np.ndarray):
        return np.asarray(given)
    array = describe(given)
    if array is None:
        return np.asarray(given)
    return array.numpy() if array.place == "cpu" else None


def check_dtype(dtype: Dtype) -> None:
    if dtype.hasobject or dtype.itemsize == 0:
        raise InvalidArgument(f"kernels cannot use the dtype {dtype}; convert the array to numbers")
    if not dtype.isnative:
        raise InvalidArgument(
            f"the dtype {dtype} has its bytes swapped; convert the array with astype, or upload it"
        )


def from_numpy(array: NDArray[Any]) -> Array:
    address, readonly = array.__array_interface__["data"]
    return Array(address, array.shape, array.strides, array.dtype, readonly, array)


def from_tensor(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.requires_grad:
        raise InvalidArgument("the tensor requires a gradient, which kernels lack; use detach()")
    _tensors.refuse_tangent(tensor)
    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
        raise InvalidArgument(
            "the tensor's memory does not hold its values; use to_dense(), resolve_conj() or "
            "resolve_neg()"
        )
    if tensor.is_cuda:
        index = tensor.get_device()
        place, stream = f"cuda:{index}", _tensors.busy_stream(index)
    elif tensor.is_cpu:
        place, stream = "cpu", None
    else:
        raise InvalidArgument(f"the tensor is on {tensor.device}; move it to the CPU or to CUDA")
    dtype = _tensors.numpy_dtype(tensor.dtype)
    strides = tuple([step * dtype.itemsize for step in tensor.stride()])
    storage = tensor.untyped_storage()
    return Array(
        tensor.data_ptr(), tuple(tensor.shape), strides, dtype, False, storage, place, stream
    )


def _from_cupy(array: Any) -> Array:
    """Several times as fast as its DLPack."""
    gpu = array.device.id
    place, stream = f"cuda:{gpu}", busy_cupy_stream(gpu)
    return Array(
        array.data.ptr, array.shape, array.strides, array.dtype, False, array, place, stream
    )


def _from_dlpack(given: Any) -> Array:
    kind, index = given.__dlpack_device__()
    if kind not in (CPU, CUDA, CUDA_HOST):
        raise InvalidArgument(
            f"the array is on a device of DLPack's type {int(kind)}; move it to the CPU or to "
            "plain CUDA memory"
        )
    # The producer makes this stream wait for its own. Every producer knows the legacy one.
    stream = LEGACY_STREAM if kind == CUDA else None
    try:
        capsule = given.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = given.__dlpack__(stream=stream)
    address, shape, strides, (code, bits, lanes), readonly, owner = _core.read_capsule(capsule)
    letter = next((letter for letter, known in TYPE_CODES.items() if known == code), "V")
    if bits % 8 != 0:
        raise InvalidArgument(f"the array has elements of {bits} bits; view it as bytes")
    dtype = np.dtype(f"{letter if lanes == 1 else 'V'}{bits // 8 * lanes}")
    place = f"cuda:{index}" if kind == CUDA else "cpu"
    return Array(address, shape, strides, dtype, readonly, owner, place, stream)


def _from_cuda_interface(interface: dict[str, Any], owner: object) -> Array:
    if interface.get("mask") is not None:
        raise InvalidArgument("the array has a mask, which kernels would ignore; fill it first")
    dtype = np.dtype(interface["typestr"])
    shape = tuple(interface["shape"])
    strides = tuple(interface.get("strides") or dense_strides(shape, dtype.itemsize))
    address, readonly = interface["data"]
    # Before version 3 a producer named no stream, and mostly used the default one.
    stream = interface.get("stream", LEGACY_STREAM if interface["version"] < 3 else None)
    return Array(address or 0, shape, strides, dtype, readonly, owner, ANY_GPU, stream)
