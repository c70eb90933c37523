"""Sources: what `feed` reads, cut into parts that any rank can take up from a cursor."""

import glob
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

from smpdc_mpi.flows.context import current
from smpdc_mpi.flows.errors import BadInput

MAX_PARTS = 512
CHUNK_ITEMS = 4000


class Source[T](ABC):
    """The base class for a source of your own, which is cut into parts and read from a position.

    Parts, cursors and the instance's attributes must be values. The attributes are stored with each
    part, so keep the bulk in the parts. `__init__` is not called again on other ranks.
    """

    @abstractmethod
    def parts(self) -> Iterable[Any]:
        """Return the pieces that ranks read independently.

        It is called once, by `feed`. The pieces must be the same on any number of ranks.
        """

    @abstractmethod
    def read(self, part: Any, cursor: Any) -> Iterator[tuple[Sequence[T], Any]]:
        """Yield lists of items, each with the cursor from which reading can go on.

        A cursor of `None` is the part's start. Reading from a yielded cursor must give the same
        remaining items.
        """

    def size(self, part: Any) -> int | None:
        """Optionally, return how many items the part has, for the progress display."""
        return None

    def where(self, part: Any, index: int) -> str:
        """Optionally, name the part's item at `index` (from 0) for an error message."""
        return f"{type(self).__name__}, item {index} of the part {part!r:.80}"

    def _stored(self) -> dict[str, Any]:
        """The attributes that `read`, `size` and `where` need."""
        return vars(self)

    def _inputs(self) -> Sequence[str]:
        """The files that the run depends on, as the user wrote them."""
        return ()

    def _parts_at_once(self) -> tuple[Iterable[Any], Sequence[Any]]:
        """The parts that are quick to find, and the rests that `_next_parts` cuts in tasks."""
        return self.parts(), ()

    def _next_parts(self, rest: Any) -> tuple[Iterable[Any], Sequence[Any]]:
        """The first parts of a rest, and what is left of it."""
        raise NotImplementedError

    def _in_batches(self, batch: int) -> "Source[T]":
        """The source to feed in lists of `batch` items, for which it may cut other parts."""
        return self


class Sliced[T](Source[T]):
    """A source of items in memory, cut so that no batch straddles two parts or two chunks."""

    def __init__(self, items: Sequence[Any], batch: int) -> None:
        self.items = items
        self.batch = batch

    def _slices(self, count: int) -> Iterator[tuple[int, Sequence[Any]]]:
        for first, stop in even_ranges(count, self.batch):
            yield first, self.items[first:stop]

    def _chunks(self, items: Sequence[T], cursor: int | None) -> Iterator[tuple[Sequence[T], int]]:
        step = max(CHUNK_ITEMS // self.batch, 1) * self.batch
        done = cursor or 0
        while chunk := items[done : done + step]:
            done += len(chunk)
            yield chunk, done

    def _stored(self) -> dict[str, Any]:
        return {"batch": self.batch}


class Numbers(Sliced[int]):
    """A range as a source. A part is the start, stop and step of a shorter range."""

    def parts(self) -> Iterator[tuple[int, int, int]]:
        assert isinstance(self.items, range)
        for _, piece in self._slices(_length(self.items)):
            assert isinstance(piece, range)
            yield piece.start, piece.stop, piece.step

    def read(self, part: Any, cursor: int | None) -> Iterator[tuple[Sequence[int], int]]:
        return self._chunks(range(*part), cursor)

    def size(self, part: Any) -> int:
        return _length(range(*part))

    def where(self, part: Any, index: int) -> str:
        return f"number {range(*part)[index]} of the range"


class Items[T](Sliced[T]):
    """A list or tuple as a source. A part is the index of its first item, and its items."""

    def parts(self) -> Iterator[tuple[int, Sequence[Any]]]:
        return self._slices(len(self.items))

    def read(self, part: Any, cursor: int | None) -> Iterator[tuple[Sequence[T], int]]:
        return self._chunks(part[1], cursor)

    def size(self, part: Any) -> int:
        return len(part[1])

    def where(self, part: Any, index: int) -> str:
        return f"index {part[0] + index} of the list"


class Files(Items[Path]):
    """The paths that `files` matched, as a source."""

    def where(self, part: Any, index: int) -> str:
        return str(part[1][index])

    def _inputs(self) -> list[str]:
        return [str(path) for path in self.items]

    def _in_batches(self, batch: int) -> "Files":
        return Files(self.items, batch)


def even_ranges(count: int, unit: int) -> Iterator[tuple[int, int]]:
    """Cut `range(count)` at multiples of `unit` into the starts and stops of even parts."""
    units = -(-count // unit)
    parts = min(units, MAX_PARTS)
    for number in range(parts):
        yield units * number // parts * unit, min(units * (number + 1) // parts * unit, count)


def as_source(source: object, batch: int | None) -> Source[Any]:
    """The `Source` for what `feed` was given."""
    if batch is not None and (isinstance(batch, bool) or not isinstance(batch, int) or batch < 1):
        raise ValueError(f"batch must be None or an int of 1 or more, not {batch!r}.")
    match source:
        case Source():
            return source._in_batches(batch or 1)
        case range():
            return Numbers(source, batch or 1)
        case list() | tuple():
            return Items(list(source), batch or 1)
        case str() | os.PathLike():
            advice = "Use smp.lines(path) for a file's lines, or smp.files(pattern) for paths."
        case set() | frozenset():
            advice = "Its order changes from run to run: pass sorted(items)."
        case type() if issubclass(source, Source):
            advice = f"Pass an instance: {source.__name__}(...)."
        case _ if hasattr(source, "__array_interface__"):
            advice = "Use smp.chunks(array) for ranges of its rows, or list(array) for each row."
        case _:
            advice = "Pass list(items), or subclass smp.Source if they do not fit in memory."
    raise TypeError(
        f"smp.feed takes a range, list, tuple or smp.Source, not a {type(source).__name__}. "
        + advice
    )


def files(*patterns: str | os.PathLike[str]) -> Source[Path]:
    """Return a source of the paths that match these patterns now, sorted.

    `**` stands for any depth of folders. No match is an error.
    """
    found: dict[Path, Path] = {}
    real = cache(Path.resolve)
    for pattern in path_arguments("files", patterns):
        # Path.glob takes no absolute pattern.
        names = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
        matches = [path for path in map(Path, names) if path.is_file()]
        if not matches:
            advice = (
                f"It is a directory: for the files in it, use {Path(pattern) / '*'}"
                if Path(pattern).is_dir()
                else f"Check the pattern; a relative one starts at {Path.cwd()}"
            )
            raise BadInput(f"No file matches {pattern}. {advice}")
        for path in sorted(matches):
            found.setdefault(real(path.parent) / path.name, path)
    return Files(sorted(found.values()), 1)


def path_arguments(function: str, paths: Sequence[object]) -> list[str]:
    """The path arguments of `smp.<function>` as text."""
    if not paths:
        raise BadInput(
            f"smp.{function}() was given no path. Name at least one; "
            "the arguments of `start` go after `--` on the command line."
        )
    names = []
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(
                f"smp.{function} takes paths, not a {type(path).__name__}. "
                f"For a list of them, write smp.{function}(*paths)."
            )
        names.append(os.fsdecode(path))
    if current.context.home not in (None, folder := str(Path.cwd())):  # Other ranks will read them.
        return [str(Path(folder, name)) for name in names]
    return names


def positive(function: str, name: str, value: object) -> int:
    """An argument of `smp.<function>` that counts something, as a plain int."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"smp.{function} takes a positive integer for `{name}`, not {value!r}.")
    return int(value)


def _length(numbers: range) -> int:
    # len() overflows past 2**63.
    return max(0, -((numbers.start - numbers.stop) // numbers.step))
