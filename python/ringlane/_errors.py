"""One exception for each ErrorCode of the C++ library, whose messages they carry."""

import numpy as np


class Error(Exception):
    """The base of ringlane's exceptions. Raised itself when the system or a driver refuses."""


class InvalidArgument(Error, ValueError, TypeError):
    """Bad usage or bad input. Nothing was submitted or changed."""


class CompileError(Error):
    """The message holds the compiler's log."""


class Unsupported(Error):
    """The device, this build or this process lacks what was asked for."""


class OutOfMemory(Error, MemoryError):
    """The device or the host has no room."""


class Timeout(Error, TimeoutError):
    """The message says what was awaited and what was seen."""


class TaskFailed(Error):
    """The task, or one that it depends on, failed."""


class Cancelled(Error):
    """The task, or one that it depends on, was cancelled."""


class DeviceLost(Error):
    """A GPU fault has ended CUDA for this process."""


class NotPositiveDefinite(Error, np.linalg.LinAlgError):
    """`info` is the first bad pivot, counting from 1, of the matrix at `index` in its batch."""

    def __init__(self, info: int, index: tuple[int, ...] = (), cause: str = "") -> None:
        super().__init__(info, index, cause)
        self.info = info
        self.index = index
        self._cause = cause or f"pivot {info} is not positive"

    def __str__(self) -> str:
        matrix = f"matrix {list(self.index)}" if self.index else "the matrix"
        return f"{matrix} is not positive definite: {self._cause}"


def choice(name: str, given: str, *choices: str) -> int:
    """The position of `given` among `choices`."""
    if given not in choices:
        raise InvalidArgument(f"{name} cannot be {given!r}; choose from {', '.join(choices)}")
    return choices.index(given)


def natural(name: str, given: object, bits: int = 64) -> int:
    """`given`, if it is an integer that has no sign and fits."""
    if not isinstance(given, int | np.integer) or not 0 <= int(given) < 1 << bits:
        raise InvalidArgument(f"{name} cannot be {given!r}; use an integer from 0 to 2^{bits} - 1")
    return int(given)
