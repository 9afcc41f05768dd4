"""Compiled code."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from . import _arguments, _core, _info
from ._buffer import Allocator, Buffer
from ._errors import InvalidArgument


class CompileOptions(TypedDict, total=False):
    """How to compile.

    `name` is the file name that errors give, `headers` are texts by the name under which they are
    included, and `instantiate` names template kernels, such as "scale<float>".
    """

    name: str
    defines: Mapping[str, str | int | float]
    include_directories: Sequence[str | os.PathLike[str]]
    headers: Mapping[str, str]
    instantiate: Sequence[str]
    compiler_options: Sequence[str]


def compile_options(options: Mapping[str, Any]) -> _core.CompileOptions:
    known = CompileOptions.__annotations__
    if unknown := options.keys() - known.keys():
        raise InvalidArgument(
            f"there is no option {min(unknown)!r}; choose from {', '.join(known)}"
        )

    def strings(name: str) -> list[str]:
        given = options.get(name, ())
        return [os.fspath(each) for each in ([given] if isinstance(given, str) else given)]

    def text(value: object) -> str:
        return str(int(value) if isinstance(value, bool) else value)

    return _core.CompileOptions(
        options.get("name", "source.cu"),
        {name: text(value) for name, value in options.get("defines", {}).items()},
        strings("include_directories"),
        dict(options.get("headers", {})),
        strings("instantiate"),
        strings("compiler_options"),
    )


def compile(source: str, target: str, **options: Unpack[CompileOptions]) -> bytes:
    """Compiles ahead of time, for Device.load. The targets "cpu" and "sm_90" need no device."""
    return _core.compile(source, target, compile_options(options))


class Kernel(_core.Kernel):
    """One kernel of a Program, which it keeps loaded."""

    __slots__ = ("_info",)

    def __init__(self, core: _core.Kernel) -> None:
        super().__init__(core)
        self._info = _info.kernel_info(core._describe())

    @property
    def info(self) -> _info.KernelInfo:
        """Its parameters, limits and path."""
        return self._info

    def __repr__(self) -> str:
        return f"<Kernel {self._info.name}({', '.join(p.type for p in self._info.parameters)})>"

    def _convert(self, arguments: Sequence[Any], share: _arguments.Share) -> tuple[object, ...]:
        info = self._info
        return _arguments.convert(f"kernel '{info.name}'", info.parameters, arguments, share)


def require_kernel(given: object) -> Kernel:
    if not isinstance(given, Kernel):
        raise InvalidArgument(f"a Kernel is needed, not {type(given).__name__}; use Program.kernel")
    return given


class Program:
    """Compiled code, loaded on one device. Device.compile makes one."""

    def __init__(self, core: _core.Program, device: Allocator) -> None:
        self._core = core
        self._device = device

    def kernel(self, name: str) -> Kernel:
        """By its name in the source, or by its symbol."""
        return Kernel(self._core.kernel(name))

    def kernels(self) -> list[Kernel]:
        return [Kernel(each) for each in self._core.kernels()]

    def variable(self, name: str) -> Buffer:
        """A `__device__` or `__constant__` variable, as bytes. Buffer.view gives it a dtype."""
        core = self._core.variable(name)
        return Buffer(core, self._device, (core._size_bytes(),), np.dtype(np.uint8))

    @property
    def log(self) -> str:
        """The compiler's warnings."""
        return self._core.log()
