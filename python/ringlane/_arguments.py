"""Turns whatever a kernel is given into the few forms that the C++ side takes, or says why not."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays, _core
from ._arrays import Array, Dtype
from ._buffer import Buffer, element_code, require_buffer
from ._errors import InvalidArgument
from ._info import Parameter

Share = Callable[[Array], Buffer]

_HANDLES = (_core.Signal, _core.Queue, _core.Kernel, _core.Local)
# The kinds of dtype that can hold a parameter's value. The other kinds of parameter take any.
_DTYPE_KINDS = {"floating": "f", "signed_integer": "iu", "unsigned_integer": "iu", "pointer": "iu"}


@dataclass(frozen=True)
class Indirect:
    """An argument that is read from the first element of `buffer` as the task starts.

    An earlier task can thus supply it. For up to four parameters, each of 4 or 8 bytes.
    """

    buffer: Buffer


def convert(
    owner: str, parameters: Sequence[Parameter], arguments: Sequence[Any], share: Share
) -> tuple[object, ...]:
    """`share` makes a Buffer of another library's array. `owner` is for errors."""
    if len(arguments) != len(parameters):
        listed = ", ".join(f"{each.type or '?'} {each.name}".strip() for each in parameters)
        raise InvalidArgument(
            f"{owner} takes {len(parameters)} arguments ({listed}), but was given {len(arguments)}"
        )
    converted = []
    for number, (parameter, given) in enumerate(zip(parameters, arguments, strict=True), 1):
        try:
            converted.append(_convert(parameter, given, share))
        except InvalidArgument as error:
            name = f" '{parameter.name}'" if parameter.name else ""
            kind = parameter.type or f"{parameter.nbytes} bytes"
            raise InvalidArgument(f"{owner}, argument {number}{name} ({kind}): {error}") from None
    return tuple(converted)


def _convert(parameter: Parameter, given: Any, share: Share) -> object:
    if isinstance(given, Buffer):
        _check_elements(parameter, given.dtype, given.readonly)
        return given
    if isinstance(given, Indirect):
        return _indirect(parameter, require_buffer("an indirect argument", given.buffer))
    if given is None or isinstance(given, _HANDLES):
        return given
    if parameter.kind != "pointer":
        if isinstance(given, np.ndarray) and given.ndim == 0:
            given = given[()]
        if _is_raw(parameter, given):
            return given.tobytes() if isinstance(given, np.generic) else bytes(given)
    if isinstance(given, int | np.integer | np.bool_):
        if not -(1 << 63) <= int(given) < 1 << 64:
            raise InvalidArgument(f"{given} does not fit in 64 bits")
        return int(given)
    if isinstance(given, float | np.floating):
        return _round(parameter, float(given))
    array = None if isinstance(given, np.generic) else _arrays.describe(given)
    if array is None:
        raise InvalidArgument(
            f"it was given {type(given).__name__}; pass a number, a Buffer, an array, or a struct "
            "as a NumPy scalar, a ctypes.Structure or bytes"
        )
    _check_elements(parameter, array.dtype, array.readonly)
    return share(array)


def _indirect(parameter: Parameter, buffer: Buffer) -> _core.Indirect:
    dtype = buffer.dtype
    kinds = _DTYPE_KINDS.get(parameter.kind, dtype.kind)
    if dtype.itemsize != parameter.nbytes or dtype.kind not in kinds:
        raise InvalidArgument(
            f"it cannot be read from a Buffer of {dtype}; use one of its own type"
        )
    return _core.Indirect(buffer)


def _is_raw(parameter: Parameter, given: object) -> bool:
    """Whether `given` is to be passed as its bytes."""
    if isinstance(given, bytes | ctypes.Structure | ctypes.Union):
        return True
    if not isinstance(given, np.generic):
        return False
    # Where the parameter's type is not known, a NumPy scalar says what it is.
    untyped = parameter.kind in ("integer", "unknown") and given.itemsize == parameter.nbytes
    return untyped or (parameter.kind == "aggregate" and not _is_half(parameter))


def _is_half(parameter: Parameter) -> bool:
    return parameter.nbytes == 2 and parameter.type.endswith(("half", "f16"))


def _round(parameter: Parameter, value: float) -> float | bytes:
    is_half = _is_half(parameter)
    if not is_half and (parameter.kind != "floating" or parameter.nbytes != 4):
        return value
    try:
        rounded = struct.pack("=e" if is_half else "=f", value)
    except OverflowError:
        raise InvalidArgument(f"{value} is out of its range") from None
    return rounded if is_half else float(struct.unpack("=f", rounded)[0])


def _check_elements(parameter: Parameter, dtype: Dtype, readonly: bool) -> None:
    wanted = parameter.element
    if wanted is not None and _core.misreads(element_code(np.dtype(wanted)), element_code(dtype)):
        raise InvalidArgument(
            f"it was given an array of {dtype}; convert it, or pass Buffer.view(dtype) to have its "
            "bytes read as they are"
        )
    if readonly and not parameter.readonly:
        raise InvalidArgument(
            "the array is read-only, and the kernel may write to it; make the pointer const, or "
            "pass a copy"
        )
