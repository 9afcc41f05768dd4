"""The options of tasks and launches, and the parts of Task that are easier in Python."""

import contextlib
import traceback
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from . import _core
from ._core import Condition, Task, Update
from ._errors import InvalidArgument, choice, natural

Extents = int | Sequence[int]
Fence = Literal["none", "device", "system"]
Comparison = Literal["at_least", "equal", "not_equal", "less"]


class Predicate(NamedTuple):
    """For `only_if`: a test of the first 8 bytes of `word`, as an unsigned number."""

    word: _core.Buffer
    comparison: Comparison = "not_equal"
    value: int = 0


class LaunchOptions(TypedDict, total=False):
    """How a kernel runs. `grid` counts blocks and `block` threads; each defaults to 1."""

    grid: Extents
    block: Extents
    shared_bytes: int
    path: Literal["auto", "resident", "launch"]
    acquire: Fence
    release: Fence
    cooperative: bool
    offset: Extents


class TaskOptions(TypedDict, total=False):
    """What a task waits for, besides its turn in an ordered queue, and what it does on success.

    `wait_timeout` is in seconds from submission; unmet `waits` then fail the task. A task follows
    the earlier ones whose `reads` and `writes` conflict with its own. A kernel's `only_if` is
    tested as the task starts: if it does not hold, the task succeeds without running. A Buffer
    there stands for Predicate(buffer), which holds unless the word is 0.
    """

    label: str
    after: Task | Iterable[Task]
    waits: Condition | Iterable[Condition]
    wait_timeout: float | None
    updates: Update | Iterable[Update]
    reads: _core.Buffer | Iterable[_core.Buffer]
    writes: _core.Buffer | Iterable[_core.Buffer]
    only_if: Predicate | _core.Buffer | None


class SubmitOptions(LaunchOptions, TaskOptions, total=False):
    pass


class TaskTimes(NamedTuple):
    """Moments in a task's life, on the clock of time.monotonic_ns."""

    submitted_ns: int
    ready_ns: int
    started_ns: int
    ended_ns: int


TASK_KEYS = frozenset(TaskOptions.__annotations__)
NO_OPTIONS = _core.Options("", [], [], None, [], [], [])

_EXTENTS = "one to three integers that are not negative"
_FENCES = '"none", "device" or "system"'
_LAUNCH_VALUES = {
    "grid": _EXTENTS,
    "block": _EXTENTS,
    "shared_bytes": "an integer that is not negative",
    "path": '"auto", "resident" or "launch"',
    "acquire": _FENCES,
    "release": _FENCES,
    "cooperative": "True or False",
    "offset": _EXTENTS,
}


def launch_of(options: Mapping[str, object]) -> _core.Launch:
    launch = _core.Launch()
    for name, value in options.items():
        if name not in _LAUNCH_VALUES:
            raise InvalidArgument(
                f"there is no option {name!r}; a launch has {', '.join(_LAUNCH_VALUES)}"
            )
        if not launch.set(name, value):
            raise InvalidArgument(f"{name} cannot be {value!r}; use {_LAUNCH_VALUES[name]}")
    return launch


def listed(name: str, given: Any, kind: type) -> list[Any]:
    """One `kind`, or several, as a list."""
    several = not isinstance(given, kind) and isinstance(given, Iterable)
    items = list(given) if several else [given]
    for item in items:
        if not isinstance(item, kind):
            raise InvalidArgument(
                f"{name} takes a {kind.__name__} or several, not {type(item).__name__}"
            )
    return items


def options_of(options: Mapping[str, Any], also_after: Iterable[Task] = ()) -> _core.Options:
    if not options and not also_after:
        return NO_OPTIONS
    if unknown := options.keys() - TASK_KEYS:
        raise InvalidArgument(
            f"there is no option {min(unknown)!r}; a task has {', '.join(sorted(TASK_KEYS))}"
        )

    def all_of(name: str, kind: type) -> list[Any]:
        return listed(name, options[name], kind) if name in options else []

    core = _core.Options(
        options.get("label", ""),
        [*all_of("after", Task), *also_after],
        all_of("waits", Condition),
        options.get("wait_timeout"),
        all_of("updates", Update),
        all_of("reads", _core.Buffer),
        all_of("writes", _core.Buffer),
    )
    if (test := options.get("only_if")) is not None:
        word, comparison, value = test if isinstance(test, Predicate) else Predicate(test)
        if not isinstance(word, _core.Buffer):
            raise InvalidArgument(f"only_if tests a Buffer, not {type(word).__name__}")
        position = choice("a comparison", comparison, *get_args(Comparison))
        core.set_predicate(word, position, natural("a predicate's value", value))
    return core


def stream_handle(stream: Any) -> int:
    """The cudaStream_t of a stream of PyTorch, CuPy or any library that has __cuda_stream__."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        stream = (protocol() if callable(protocol) else protocol)[1]
    elif hasattr(stream, "cuda_stream"):
        stream = stream.cuda_stream
    elif hasattr(stream, "ptr"):
        stream = stream.ptr
    return natural("a CUDA stream", stream)


def callback(function: Callable[[Task], object], task: Task) -> Callable[[], None]:
    if not callable(function):
        raise InvalidArgument(f"a callback must be callable, and {function!r} is not")

    def call() -> None:
        try:
            function(task)
        except Exception:
            traceback.print_exc()  # Nobody waits for a callback.

    return call


def awaiting(task: Task) -> Generator[Any, None, None]:
    """Cancelling the coroutine that awaits leaves the task running."""
    import asyncio  # It takes longer to import than this whole package.

    if not task.done():
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()

        def wake(_: Task) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(ended.set)

        task.add_done_callback(wake)
        yield from ended.wait().__await__()
    task.wait()
