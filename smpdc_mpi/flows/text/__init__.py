"""`lines`: text files as a source.

A part is a path and a span of bytes that ends at a line end, or the whole file where it cannot be
cut. A cursor counts the part's lines or records, which holds for every encoding and compression.
"""

from __future__ import annotations

import codecs
import os
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from smpdc_mpi.flows.errors import BadInput
from smpdc_mpi.flows.sources import Source, path_arguments, positive
from smpdc_mpi.flows.text.decoding import split, whole_lines
from smpdc_mpi.flows.text.formats import TextFault, check_format
from smpdc_mpi.flows.text.spans import Span, can_be_cut, cut, place
from smpdc_mpi.flows.values.paths import RELOCATED

if TYPE_CHECKING:
    from smpdc_mpi.flows.text.records import ByCount, Records

type _Rest = tuple[Path, int]
"""A file, and where its first record that is in no part begins."""

CHECKED_BYTES = 32 << 20
# Cutting a file by `group` reads all of it. Past this much, tasks do so while the work goes on.
COUNTED_AT_ONCE_BYTES = 1 << 30
_LATE_PART_BYTES = 32 << 20
_PARTS_OF_A_TASK = 16


class Lines(Source[str]):
    """The source that `lines` makes."""

    format_1 = True
    r"""Whether a bare `\r` ends no line. The parts that format 1 stored lack this attribute, and
    their cursors and positions count lines by that rule, so they are read by it to their end."""

    records: Records | None = None
    """How lines make records. It is not stored where each line is an item."""

    _numbering: tuple[Span, int, Iterator[int]] | None = None
    """A span, its next record's index, and the first lines of the records from that one on."""

    def __init__(self, paths: list[str], encoding: str, records: Records | None) -> None:
        self.paths = paths
        self.encoding = encoding
        self.format_1 = False
        self.records = records

    def parts(self) -> Iterator[tuple[Any, ...]]:
        return self._parts_within(inf)[0]

    def _parts_at_once(self) -> tuple[Iterator[tuple[Any, ...]], list[_Rest]]:
        return self._parts_within(COUNTED_AT_ONCE_BYTES)

    def _parts_within(self, budget_bytes: float) -> tuple[Iterator[tuple[Any, ...]], list[_Rest]]:
        spans: list[Span] = []
        rests: list[_Rest] = []
        for path in self.paths:
            with self._named(Span(path)):
                if (size_bytes := self._read_to_cut_bytes(path)) > budget_bytes:
                    rests.append((Path(path), 0))
                else:
                    budget_bytes -= size_bytes
                    spans += self._cut(path)
        return map(tuple, spans), rests

    def _read_to_cut_bytes(self, path: str) -> int:
        is_counted = self.records and self.records.can_be_cut_short
        return Path(path).stat().st_size if is_counted and can_be_cut(path, self.encoding) else 0

    def _next_parts(self, rest: _Rest) -> tuple[Iterator[tuple[Any, ...]], list[_Rest]]:
        path, start = rest
        with self._named(Span(str(path))):
            rough = cut(str(path), self.encoding, start, _LATE_PART_BYTES)
            spans = list(islice(cast("ByCount", self.records).recut(rough), _PARTS_OF_A_TASK))
        stop = spans[-1].stop if len(spans) == _PARTS_OF_A_TASK else None
        return map(tuple, spans), [(path, stop)] if stop else []

    def read(self, part: Any, cursor: int | None) -> Iterator[tuple[list[str], int]]:
        span, given, seen = _span(part), cursor or 0, 0
        with self._named(span, "\nOnce that is corrected, run again with --fresh."):
            for chunk in self._split(span):
                unread = chunk[given - seen :] if seen < given else chunk
                seen += len(chunk)
                if unread:
                    yield unread, seen

    def where(self, part: Any, index: int) -> str:
        span = _span(part)
        return place(span, self._first_line(span, index), self.format_1)

    def _stored(self) -> dict[str, Any]:
        stored = {"encoding": self.encoding, "format_1": self.format_1}
        return stored | {"records": self.records} if self.records else stored

    def _inputs(self) -> list[str]:
        return self.paths

    def _cut(self, path: str) -> list[Span]:
        spans = list((self.records.cut if self.records else cut)(path, self.encoding))
        if self.records and self.records.can_be_cut_short and len(spans) > 1:
            try:
                deque(self._split(spans[-1]), maxlen=0)
            except TextFault:
                # A stray line anywhere shifts the last record, so report the file's first fault.
                deque(self._split(Span(path)), maxlen=0)
        return spans

    def _split(self, span: Span) -> Iterator[list[str]]:
        if self.records:
            return self.records.split(span, self._texts(span))
        return split(span, self.encoding, self.format_1)

    def _texts(self, span: Span) -> Iterator[str]:
        return (text for text, _ in whole_lines(span, self.encoding, self.format_1))

    def _first_line(self, span: Span, index: int) -> int:
        """The index of an item's first line. Naming many records in order reads the span once."""
        if not self.records:
            return index
        if not (self._numbering and self._numbering[0] == span and self._numbering[1] <= index):
            self._numbering = span, 0, self.records.first_lines(self._texts(span))
        _, next_index, first_lines = self._numbering
        self._numbering = span, index + 1, first_lines
        return next(islice(first_lines, index - next_index, None))

    def _check(self) -> None:
        budget_bytes = CHECKED_BYTES
        for path in self.paths:
            with self._named(Span(path)):
                _check_file(path)
                if budget_bytes > 0:
                    budget_bytes -= self._check_text(path, budget_bytes)

    def _check_text(self, path: str, budget_bytes: int) -> int:
        """Read about `budget_bytes` of a file for its faults, and return how many were read."""
        read_bytes = 0

        def texts() -> Iterator[str]:
            nonlocal read_bytes
            for text, so_far in whole_lines(Span(path), self.encoding, format_1=False):
                read_bytes = so_far
                yield text

        for _ in self.records.split(Span(path), texts()) if self.records else texts():
            if read_bytes >= budget_bytes:
                break
        return read_bytes

    @contextmanager
    def _named(self, span: Span, advice: str = "") -> Iterator[None]:
        """Turn whatever is wrong with a span into a `BadInput` that says where."""
        try:
            yield
        except TextFault as fault:
            where = span.path if fault.index is None else place(span, fault.index, self.format_1)
            raise BadInput(f"{where}: {fault.cause}{advice}") from None
        except OSError as error:
            raise BadInput(
                f"{span.path}: {error.strerror}. Check the path and its permissions; "
                f"a relative one starts at {Path.cwd()}"
            ) from None


def _span(part: Any) -> Span:
    """In a run that was copied or moved, the file may have come along."""
    span = Span(*part)
    return span._replace(path=RELOCATED.get(span.path, span.path))


def lines(
    *paths: str | os.PathLike[str],
    encoding: str = "utf-8-sig",
    group: int | None = None,
    starts: str | None = None,
) -> Source[str]:
    r"""Return a source of the lines of text files, or of records of several lines.

    Lines come without their `\n`, `\r\n` or `\r`, and may have up to 256 million characters. Files
    compressed with gzip, bzip2, xz or zstd are read too, whatever their names. All ranks read a
    large file at once, but one rank reads a compressed or UTF-16 file. An archive, such as a zip or
    tar file, is refused, and so is compressed data that is cut short or damaged. The first 32 MB
    are checked at once, so that a wrong path or encoding is refused before the run has begun.

    With `group` or `starts`, an item is a record: its lines joined by `\n`, with none at the end.
    Blank lines at a file's end are ignored, and spaces at a line's end are kept. With `batch`, each
    part of a file (1 MB or more) ends with a shorter list of records.

    With `group`, a record has that many lines, as in FASTQ. Blank lines count, as in an empty read,
    also where they complete the last record. A record that begins with one is an error, and so is a
    last record with too few lines. `feed` counts a plain file's lines once; past 1 GiB tasks do,
    while the parts before are read.

    With `starts`, a record begins at a line that starts with that text, as in FASTA. Text before
    the first record is an error. Blank lines are kept inside a record, and dropped from its end.
    """
    names = path_arguments("lines", paths)
    try:
        "".encode(encoding)  # Unlike `lookup`, this refuses codecs that are not for text.
        encoding = codecs.lookup(encoding).name
    except LookupError:
        raise BadInput(
            f"{names[0]}: {encoding!r} is no text encoding that Python knows. "
            'Pass one such as encoding="utf-8", "cp1252" or "utf-16".'
        ) from None
    source = Lines(names, encoding, _records(group, starts, encoding))
    source._check()
    return source


def _records(group: int | None, starts: str | None, encoding: str) -> Records | None:
    from smpdc_mpi.flows.text.records import ByCount, ByStart  # Most runs have no use for them.

    if group is not None and starts is not None:
        raise ValueError(
            "smp.lines takes `group` or `starts`, not both. "
            'Use group=4 for FASTQ, and starts=">" for FASTA.'
        )
    if group is not None:
        size = positive("lines", "group", group)
        return ByCount(size) if size > 1 else None
    if starts is None:
        return None
    if not isinstance(starts, str):
        raise TypeError(f'smp.lines takes a str for `starts`, such as ">", not {starts!r}.')
    if not starts.strip() or "\n" in starts or "\r" in starts:
        raise ValueError(
            f"`starts` cannot be blank or hold a line end, as {starts!r} does. "
            'Pass what the first line of each record starts with, such as ">".'
        )
    try:
        starts.encode(encoding)
    except UnicodeError:
        raise ValueError(
            f"No line in {encoding} can start with {starts!r}. Check `starts` and `encoding`."
        ) from None
    return ByStart(str(starts))


def _check_file(path: str) -> None:
    mode = Path(path).stat().st_mode
    if stat.S_ISDIR(mode):
        raise TextFault("it is a directory. Name the files in it.")
    if not stat.S_ISREG(mode):
        raise TextFault(
            "a pipe or device cannot be read again after a kill. Save it to a file first."
        )
    check_format(path)
