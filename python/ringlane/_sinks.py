"""Where a pipeline's rows go."""

import os
from dataclasses import KW_ONLY, dataclass

from . import _core
from ._errors import InvalidArgument, natural

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Recording:
    """A file with a row for each page that is not rejected: .npy, .h5, or else raw bytes.

    `index` is the file with a line of JSON for each page: with True, PATH.index.jsonl. With
    `rows_per_file`, the files are STEM_000000.EXT and so on. A `live` recording is visible from the
    start, survives a failure or a kill, and replaces no other unless it may `overwrite`. Any other
    appears whole or not at all. By default it is live unless the pages come from files, or from an
    array or a list.
    """

    path: Path
    _: KW_ONLY
    index: Path | bool = True
    rows_per_file: int = 0
    overwrite: bool = False
    live: bool | None = None


Output = Path | Recording


def open_sink(out: Output, live: bool | None) -> _core.Sink:
    """`live` is what Python knows of its own pages."""
    if isinstance(out, str) and _core.is_forwarder(out):
        return _core.open_forwarder(out)
    if not isinstance(out, str | os.PathLike | Recording):
        raise InvalidArgument(f"out cannot be {out!r}; give a name, a Path or a Recording")
    wanted = out if isinstance(out, Recording) else Recording(out)
    index = wanted.index
    return _core.open_recorder(
        os.fspath(wanted.path),
        (None if index else "") if isinstance(index, bool) else os.fspath(index),
        natural("rows_per_file", wanted.rows_per_file),
        bool(wanted.overwrite),
        live if wanted.live is None else bool(wanted.live),
    )
