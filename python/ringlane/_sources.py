"""Where a pipeline's pages come from."""

import inspect
import os
import time
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from . import _core
from ._errors import InvalidArgument, natural

_SLICE_SECONDS = 0.1  # Ctrl-C is handled between slices.
_ALL_PARTS = (1 << 64) - 1


class StreamWarning(RuntimeWarning):
    """Trouble that a stream goes on after, such as a capture that is cut off."""


def warn(messages: Iterable[str]) -> None:
    """Names the line that called into this package."""
    for message in messages:
        level, frame = 1, inspect.currentframe()
        while frame is not None and frame.f_globals.get("__package__") == __package__:
            level, frame = level + 1, frame.f_back
        warnings.warn(message, StreamWarning, stacklevel=level)


@dataclass(frozen=True)
class FrameLayout:
    """How packets make a frame. `id` and `index` are fields: "OFFSET:BYTES[:be][:0xMASK]", or two
    of those as "HIGH,LOW".

    A packet's payload goes to place (index - first_index) / index_step. With `split`, each input
    fills an equal part of the frame. A frame is delivered as it is after `timeout` idle seconds.
    Ids rise by `id_step`. Each sender's packets make frames of their own, unless `mix_senders`.
    """

    id: str
    index: str
    packets: int
    header_bytes: int = 0
    footer_bytes: int = 0
    packet_bytes: int = 0
    first_index: int = 0
    index_step: int = 1
    split: bool = False
    timeout: float = 0.5
    id_step: int = 1
    mix_senders: bool = False


JUNGFRAU_FRAMES = FrameLayout("0:8", "12:4", packets=128, header_bytes=48, packet_bytes=8240)


class Source:
    """Pages that arrive without Python's help. It serves one Pipeline."""

    def __init__(self, core: _core.Source) -> None:
        self._core = core
        self._used = False

    @property
    def page_bytes(self) -> int:
        """The most that a page holds."""
        return self._core.page_bytes()

    @property
    def listening(self) -> list[str]:
        """The "ADDRESS:PORT" of each socket, with the port that it got."""
        return [address for address in self._core.listening() if address]

    def _take(self) -> _core.Source:
        if self._used:
            raise InvalidArgument("the source has served a pipeline already; open it again")
        self._used = True
        return self._core


def open_packets(
    *inputs: str | os.PathLike[str],
    page_bytes: int = 0,
    only_bytes: int | None = None,
    counter: str | None = None,
    frames: FrameLayout | None = None,
    subscribe: str | None = None,
    counter_step: int = 1,
    end_on_empty: bool = False,
    skip_bytes: int | None = None,
    header_bytes: int = 0,
    whole_pages: bool = False,
    sender: str | Sequence[str] = (),
    interface: str = "",
    part: int | Literal["all"] | None = None,
) -> Source:
    """Each input is a Path, "file:PATH[:DATASET]", "pcap:PATH[:PORT]", "udp://ADDRESS:PORT" or
    "zmq+tcp://ADDRESS:PORT". Sockets are ready when it returns.

    Packets of any size but `only_bytes`, or from any but `sender`, are dropped. Gaps in the field
    `counter` are counted as missing. A file starts with `skip_bytes` of header, and a page that is
    not assembled with `header_bytes`; with that or `whole_pages`, a raw file must hold whole pages.
    `interface` joins multicast groups. ZeroMQ connects a SUB socket if there is a prefix to
    `subscribe` to, and takes one `part` of each message, counted from 0.
    """

    def optional(name: str, value: int | None) -> int | None:
        return None if value is None else natural(name, value)

    core = _core.open_packets(
        [each if isinstance(each, str) else f"file:{os.fspath(each)}" for each in inputs],
        page_bytes=natural("page_bytes", page_bytes),
        only_bytes=optional("only_bytes", only_bytes),
        counter=None if counter is None else str(counter),
        frames=None if frames is None else _core.FrameLayout(*vars(frames).values()),
        subscribe=subscribe,
        counter_step=natural("counter_step", counter_step),
        end_on_empty=bool(end_on_empty),
        skip_bytes=optional("skip_bytes", skip_bytes),
        header_bytes=natural("header_bytes", header_bytes),
        whole_pages=bool(whole_pages),
        senders=[sender] if isinstance(sender, str) else list(map(str, sender)),
        interface=str(interface),
        part=_ALL_PARTS if part == "all" else optional("part", part),
    )
    warn(core.take_warnings())
    return Source(core)


def open_shm(name: str, timeout: float = 10) -> Source:
    """The ring that another process makes with <ringlane/stream/shm.h>, once it appears."""
    deadline = time.monotonic() + timeout
    while True:
        start = time.monotonic()
        try:
            return Source(_core.open_shm(name, min(deadline - start, _SLICE_SECONDS)))
        except InvalidArgument:
            # An error that comes early is about the ring, and not about its absence.
            if not start + _SLICE_SECONDS <= time.monotonic() < deadline:
                raise


def open_emulator(page_bytes: int = 4096, pages_per_second: float = 0) -> Source:
    """An emulated DMA engine. Its 32-bit words count up from 0, from page to page."""
    return Source(_core.open_emulator(natural("page_bytes", page_bytes), pages_per_second))
