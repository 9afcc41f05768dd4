"""Runs kernels on each page that an instrument, a file or Python writes into a ring.

stage = Stage(kernel, dark, grid=16, block=256, shape=(64, 64), dtype="float32")
with Pipeline(device, [stage], source=open_packets("udp://0.0.0.0:50001")) as pipeline:
    for image in pipeline:
        ...
"""

import contextlib
import itertools
import mmap
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _core
from ._buffer import as_bytes, element_code
from ._core import Histogram
from ._device import Device
from ._errors import Error, InvalidArgument, choice, natural
from ._sinks import Output, Recording, open_sink
from ._sources import (
    JUNGFRAU_FRAMES,
    FrameLayout,
    Source,
    StreamWarning,
    open_emulator,
    open_packets,
    open_shm,
    warn,
)
from ._stages import Stage, checksum, convert_constants, jungfrau, veto
from ._tasks import listed

__all__ = [
    "JUNGFRAU_FRAMES",
    "FrameLayout",
    "Histogram",
    "Pipeline",
    "Recording",
    "Result",
    "Source",
    "Stage",
    "Statistics",
    "StreamWarning",
    "checksum",
    "jungfrau",
    "open_emulator",
    "open_packets",
    "open_shm",
    "veto",
]

_BACKLOG_BYTES = 64 << 20
_SLICE_SECONDS = 0.1  # Ctrl-C is handled between slices.
_CLOSE_SLICES = 20  # A pipeline that delivers nothing for so long is abandoned.


@dataclass(frozen=True, slots=True)
class Result:
    """What came of one page.

    `array` is the last output, or the page's bytes if no stage has one; it is None if the page was
    rejected. `observations` has an entry for each stage, which is None but for observers. `latency`
    is the seconds from publication until the result was on the host. `revision` counts the calls of
    Pipeline.set_constants that the page has seen.

    A frame has the places of the packets that are `missing`, which hold zeros; the `header` of the
    first that came; and an `acquisition`, which rises when the ids start again. `arrival_ns` is
    Unix time. `reply` is what a stage replied, if the pipeline takes replies.
    """

    array: NDArray[Any] | None
    observations: tuple[NDArray[Any] | None, ...]
    sequence: int
    frame_id: int
    nbytes: int
    latency: float
    revision: int
    acquisition: int
    missing: tuple[int, ...]
    header: bytes
    arrival_ns: int
    reply: int | None


@dataclass(frozen=True)
class Statistics:
    """The first four count packets, which are pages unless the source assembles frames.

    At the end, `offered` is `completed` plus all that was `dropped`, which is by cause.
    """

    offered: int
    completed: int
    dropped: dict[str, int]
    missing: int
    pages: int
    nbytes: int
    incomplete_pages: int
    rejected_pages: int
    pending_pages: int
    missed_deadlines: int
    latency: Histogram
    reply_latency: Histogram


def _page_of(given: Any) -> tuple[NDArray[Any], int]:
    """In the host's byte order, and with the code of its type, which is 0 for plain bytes."""
    array = _arrays.on_host(given)
    if array is None:
        raise InvalidArgument("a page must be on the host; copy the array there")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    _arrays.check_dtype(array.dtype)
    plain = isinstance(given, bytes | bytearray | memoryview | mmap.mmap) and array.itemsize == 1
    return array, 0 if plain else element_code(array.dtype)


def _name_thread() -> None:
    """Gives profilers the thread's name, which Python before 3.14 keeps to itself."""
    with contextlib.suppress(OSError), open("/proc/thread-self/comm", "w") as comm:
        comm.write(threading.current_thread().name)


class _PageWriter:
    """Checks Python's pages, and offers them."""

    def __init__(self, stages: list[_core.Stage], page_bytes: int, element: int) -> None:
        self._stages = stages
        self._page_bytes = page_bytes
        self._checked = {0, element}

    def write(self, core: _core.Pipeline, given: Any, frame_id: int) -> bool:
        page, element = _page_of(given)
        if page.nbytes > self._page_bytes:
            raise InvalidArgument(
                f"a page of {page.nbytes} bytes exceeds page_bytes, {self._page_bytes}"
            )
        if element not in self._checked:
            warn(_core.check_types(self._stages, element))
            self._checked.add(element)
        return core.write(as_bytes(page), frame_id)

    def feed(
        self, core: _core.Pipeline, pages: Iterable[Any], failures: list[BaseException]
    ) -> None:
        _name_thread()
        try:
            for frame_id, page in enumerate(pages):
                self.write(core, page, frame_id)
                if core.stopping():
                    break
        except BaseException as error:
            failures.append(error)
        finally:
            core.stop_as_failed() if failures else core.stop()


def _abandon(core: _core.Pipeline) -> None:
    if not _core.forked():
        core.discard_results()
        core.stop()


def _reply_targets(replies: bool | str | Sequence[str]) -> list[str] | None:
    if isinstance(replies, bool):
        return [] if replies else None
    return [replies] if isinstance(replies, str) else list(map(str, replies))


def _shaped(data: NDArray[np.uint8] | None, stage: Stage | None) -> NDArray[Any] | None:
    return data if data is None or stage is None else data.view(stage._dtype).reshape(stage._shape)


class Pipeline:
    """A ring of pages and the stages that run on each. It runs from its construction.

    `source` is a Source; or an iterable of arrays, which a thread reads; or None, if `write` is to
    fill the ring. `page_bytes` is then the most that a page holds: by default, what the iterable's
    first array has, or 4,096. The ring has `pages` of them, by default 64 MiB. When it is full, the
    producer waits, or with `overflow="drop"` loses the page. With "newest", each result that is
    read is of the latest page. The run ends after `count` packets. Pages that take longer than
    `deadline` seconds are counted.

    `out` gets a row for each page. It is a file's name, a Recording, "shm:NAME" or
    "zmq+tcp://ADDRESS:PORT", or a list of those. `replies` is True, for Result.reply alone, or
    where they also go: "udp://ADDRESS:PORT", "word:FILE[:OFFSET[:BYTES]]", or a list of both.
    Trouble that the run survives is a StreamWarning, from the call that reads, waits or closes.

    Iterating gives an array for each page that was not rejected, in order. Up to `backlog` results,
    by default 64 MiB, wait to be read; then the ring fills. Use it in a `with` block, or close it.
    """

    def __init__(
        self,
        device: Device,
        stages: Stage | Sequence[Stage],
        *,
        source: Source | Iterable[Any] | None = None,
        page_bytes: int | None = None,
        pages: int | None = None,
        overflow: Literal["block", "drop", "newest"] = "block",
        count: int | None = None,
        deadline: float | None = None,
        backlog: int | None = None,
        out: Output | Sequence[Output] = (),
        replies: bool | str | Sequence[str] = False,
    ) -> None:
        self._device = device
        self._stages: list[Stage] = listed("stages", stages, Stage)
        if isinstance(source, str | bytes):
            raise InvalidArgument(f"the source cannot be {source!r}; use open_packets for that")
        live = False if isinstance(source, np.ndarray | Sequence) else None
        element, shape = 0, None
        if isinstance(source, Source):
            if page_bytes is not None:
                raise InvalidArgument("a Source has its own page_bytes; give them when opening it")
            page_bytes = source.page_bytes
        elif source is not None and page_bytes is None:
            source = iter(source)
            first = list(itertools.islice(source, 1))
            if first:
                page, element = _page_of(first[0])
                page_bytes, shape = page.nbytes, page.shape
            source = itertools.chain(first, source)
        page_bytes = natural("page_bytes", 4096 if page_bytes is None else page_bytes)

        outputs = [stage for stage in self._stages if stage._out_bytes]
        passed_on = [stage for stage in outputs if not stage._observer] or outputs
        self._last = passed_on[-1] if passed_on else None
        if backlog is None:
            result_bytes = sum(each._out_bytes for each in outputs) or page_bytes
            backlog = _BACKLOG_BYTES // (result_bytes + 256)  # With its bookkeeping.
        built = [stage._build(device) for stage in self._stages]
        wanted = out if isinstance(out, Sequence) and not isinstance(out, str) else [out]
        self._sinks = [open_sink(each, live) for each in wanted]
        self._addresses = [name for sink in self._sinks for name in sink.outputs()]
        self._writer = _PageWriter(built, page_bytes, element)
        self._running: _core.Pipeline | None = _core.Pipeline(
            device._core,
            source=source._take() if isinstance(source, Source) else None,
            stages=built,
            sinks=self._sinks,
            page_bytes=page_bytes,
            element=element,
            shape=shape,
            pages=natural("pages", pages or 0),
            overflow=choice("overflow", overflow, "block", "drop", "newest"),
            count=natural("count", (1 << 64) - 1 if count is None else count),
            deadline=None if deadline is None else float(deadline),
            replies=_reply_targets(replies),
            backlog=max(natural("backlog", backlog), 1),
            takes_pages=self._last is None,
        )
        self._abandon = weakref.finalize(self, _abandon, self._core)
        self._failed = False
        self._failures: list[BaseException] = []
        if source is not None and not isinstance(source, Source):
            arguments = self._core, source, self._failures
            feed = self._writer.feed
            threading.Thread(target=feed, args=arguments, name="rl:feeder", daemon=True).start()

    def write(self, page: Any, *, frame_id: int = 0) -> bool:
        """Offers a copy of an array or bytes as one page. Returns whether it was published."""
        return self._writer.write(self._core, page, natural("frame_id", frame_id))

    def stop(self) -> None:
        """Ends the input. What was published is still delivered. Does not block."""
        self._core.stop()

    def results(self) -> Iterator[Result]:
        """A Result for every page, until the input has ended. Raises what made it fail."""
        while (core := self._running) and (item := self._noting_failure(core.next)):
            if isinstance(item, list):
                warn(item)
                continue
            out, seen, sequence, frame_id, nbytes, latency_ns, rejected, *rest = item
            if out is None and self._last is None:
                out = np.empty(0, np.uint8)
            array = None if rejected else _shaped(out, self._last)
            observations = tuple(map(_shaped, seen, self._stages))
            yield Result(array, observations, sequence, frame_id, nbytes, latency_ns / 1e9, *rest)
        self._report()

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (result.array for result in self.results() if result.array is not None)

    def wait(self) -> Statistics:
        """Waits until the input has ended. It is in place of iterating: results are thrown away."""
        core = self._core
        core.discard_results()
        while not self._noting_failure(core.wait, _SLICE_SECONDS):
            warn(core.take_warnings())
        self._report()
        return self.statistics()

    def set_constants(self, stage: int | Stage, *constants: Any) -> None:
        """Replaces a stage's constants between two pages. Result.revision tells which."""
        found = [index for index, each in enumerate(self._stages) if stage in (index, each)]
        if not found:
            raise InvalidArgument(f"{stage} is none of the pipeline's {len(self._stages)} stages")
        converted = convert_constants(self._stages[found[0]]._kernel, constants, self._device)
        self._core.set_constants(found[0], converted)

    def statistics(self) -> Statistics:
        """The totals so far, or the final ones once it is closed."""
        core = self._running
        return self._final if core is None else Statistics(*core.statistics())

    def close(self) -> None:
        """Stops, lets what was published finish, and closes `out`. Unread results are lost."""
        core = self._running
        if core is None:
            return
        self._abandon()
        try:
            pages, idle_slices = -1, 0
            while (
                not self._failed and idle_slices < _CLOSE_SLICES and not core.wait(_SLICE_SECONDS)
            ):
                now = self.statistics()
                closing_files = self._sinks and not now.pending_pages
                idle_slices = idle_slices + 1 if now.pages == pages and not closing_files else 0
                pages = now.pages
        finally:
            self._final: Statistics = self.statistics()
            self._running = None
            warn(core.take_warnings())
        self._report()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # An error means that a recording which appears whole or not at all is not whole.
        if kind is not None and issubclass(kind, Exception) and self._running:
            self._running.stop_as_failed()
        self.close()

    @property
    def outputs(self) -> list[str]:
        """The addresses that rows are sent from, and once it is closed the files it has written."""
        if self._running is None:
            return [name for sink in self._sinks for name in sink.outputs()]
        return list(self._addresses)

    @property
    def _core(self) -> _core.Pipeline:
        if self._running is None:
            raise InvalidArgument("the pipeline is closed")
        return self._running

    def _noting_failure(self, wait: Callable[..., Any], *arguments: object) -> Any:
        """Notes a failure, so that closing does not raise it again."""
        try:
            return wait(*arguments)
        except Error:
            self._failed = True
            warn(self._running.take_warnings() if self._running else [])
            raise

    def _report(self) -> None:
        if self._running:
            warn(self._running.take_warnings())
        if self._failures:
            raise self._failures.pop()
