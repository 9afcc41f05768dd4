"""PyTorch's tensors, read directly, which is several times as fast as its DLPack."""

import functools
import sys
import weakref
from typing import Any, Generic, TypeVar

import numpy as np

from ._errors import InvalidArgument

T = TypeVar("T")

_streams: dict[tuple[int, int], Any] = {}


def is_tensor(given: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(given, torch.Tensor)


def refuse_tangent(tensor: Any) -> None:
    """A dual tensor of forward-mode differentiation would lose its tangent."""
    forward = sys.modules["torch"].autograd.forward_ad
    # The level is negative outside dual_level(), and reading it is far quicker than unpacking.
    if getattr(forward, "_current_level", 0) < 0:
        return
    if forward.unpack_dual(tensor).tangent is not None:
        raise InvalidArgument(
            "the tensor has a tangent, and ringlane has no forward-mode differentiation; use "
            "reverse mode, or detach()"
        )


def detached(tensor: Any) -> Any:
    """The values of a tensor whose gradient the caller provides for."""
    refuse_tangent(tensor)
    return tensor.detach()


@functools.cache
def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(name if name in np.sctypeDict else f"V{dtype.itemsize}")


def current_stream(gpu: int) -> int:
    handle: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(gpu)
    return handle


def busy_stream(gpu: int) -> int | None:
    """PyTorch's current stream on that GPU, unless all its work has ended.

    Asking is quicker than following the stream, and lets the next task stay resident.
    """
    handle = current_stream(gpu)
    # torch.cuda.current_stream takes microseconds to build the object, so those are kept.
    stream = _streams.get((gpu, handle))
    if stream is None:
        stream = _streams[gpu, handle] = sys.modules["torch"].cuda.current_stream(gpu)
    return None if stream.query() else handle


class TensorCache(Generic[T]):
    """A value for each of some tensors, until that tensor is gone or has other memory."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[T, tuple[object, ...], object]] = {}

    def get(self, tensor: Any) -> T | None:
        entry = self._entries.get(id(tensor))
        return entry[0] if entry is not None and entry[1] == _state_of(tensor) else None

    def put(self, tensor: Any, value: T) -> None:
        # Weak, so that the values go as soon as this cache does.
        cache, key = weakref.ref(self), id(tensor)

        def forget(_: object) -> None:
            if (alive := cache()) is not None:
                alive._entries.pop(key, None)

        self._entries[key] = value, _state_of(tensor), weakref.ref(tensor, forget)


def _state_of(tensor: Any) -> tuple[object, ...]:
    """All that can change in place, and that matters to a kernel's argument."""
    return (
        tensor.data_ptr(),
        tensor.nbytes,
        tensor.dtype,
        tensor.is_contiguous(),
        tensor.requires_grad,
    )
