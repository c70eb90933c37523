"""`lines`: text files as a source.

A part is a path and a span of bytes that ends at a line end, or the whole file where it cannot be
cut. A cursor counts the part's lines, which holds for every encoding and for `.gz` alike.
"""

import codecs
import gzip
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from smpdc_mpi.flows.errors import BadInput
from smpdc_mpi.flows.sources import MAX_PARTS, Source, spelled

PART_BYTES = 1 << 20
CHUNK_BYTES = 1 << 15
CHECKED_BYTES = 32 << 20
MAX_LINE_CHARACTERS = 256_000_000

# Codecs that keep no state between lines, and in which the byte 0x0A is always a line feed.
_CUTTABLE = (
    *("utf-8", "ascii", "iso8859", "cp125", "cp437", "cp850", "koi8", "mac-roman"),
    *("gb", "big5", "cp932", "cp949", "shift_jis", "euc_"),
)
_BARE_RETURNS = (
    r"its lines end in a bare \r, and only \n and \r\n end a line. "
    r"Convert it, for example with: tr '\r' '\n'"
)
_WIDE = (
    "it has the NUL bytes of UTF-16 or UTF-32 text. "
    'Pass encoding="utf-16-le" (or "utf-16-be", "utf-32-le") to smp.lines.'
)


class _Span(NamedTuple):
    path: str
    start: int = 0
    stop: int | None = None


class _Fault(Exception):
    """What is wrong with a span, and after how many of its lines."""

    def __init__(self, cause: str, index: int | None = None) -> None:
        self.cause = cause
        self.index = index


class Lines(Source[str]):
    """The source that `lines` makes."""

    def __init__(self, paths: list[str], encoding: str) -> None:
        self.paths = paths
        self.encoding = encoding

    def parts(self) -> Iterator[tuple[str, int, int | None]]:
        for path in self.paths:
            if _is_gzip(path) or not self.encoding.startswith(_CUTTABLE):
                yield path, 0, None
            else:
                with _named(_Span(path)):
                    yield from _cut(path)

    def read(self, part: Any, cursor: int | None) -> Iterator[tuple[list[str], int]]:
        span, given, seen = _Span(*part), cursor or 0, 0
        with _named(span, "\nOnce that is corrected, run again with --fresh."):
            for chunk, _ in _split(span, self.encoding):
                unread = chunk[given - seen :] if seen < given else chunk
                seen += len(chunk)
                if unread:
                    yield unread, seen

    def where(self, part: Any, index: int) -> str:
        return _place(_Span(*part), index)

    def _stored(self) -> dict[str, Any]:
        return {"encoding": self.encoding}

    def _inputs(self) -> list[str]:
        return self.paths


def lines(*paths: str | os.PathLike[str], encoding: str = "utf-8-sig") -> Source[str]:
    r"""The lines of text files, `.gz` too, without their `\n` or `\r\n`.

    A line may have up to 256 million characters. The first 32 MB are checked at once, so that a
    wrong path or encoding is refused before the run has begun.
    """
    names = spelled("lines", paths)
    try:
        "".encode(encoding)  # Unlike `lookup`, this refuses codecs that are not for text.
        encoding = codecs.lookup(encoding).name
    except LookupError:
        raise BadInput(
            f"{names[0]}: {encoding!r} is no text encoding that Python knows. "
            'Pass one such as encoding="utf-8", "cp1252" or "utf-16".'
        ) from None
    budget_bytes = CHECKED_BYTES
    for name in names:
        with _named(_Span(name)):
            _check_file(name)
            if budget_bytes > 0:
                budget_bytes -= _check_text(name, encoding, budget_bytes)
    return Lines(names, encoding)


def _check_file(path: str) -> None:
    status = Path(path).stat()
    if stat.S_ISDIR(status.st_mode):
        raise _Fault("it is a directory. Name the files in it.")
    if not stat.S_ISREG(status.st_mode):
        raise _Fault("a pipe or device cannot be read again after a kill. Save it to a file first.")
    if _is_gzip(path) and not status.st_size:
        raise _Fault(_bad_gzip("it is empty"))
    Path(path).open("rb").close()


def _check_text(path: str, encoding: str, budget_bytes: int) -> int:
    """Read about `budget_bytes` of a file for its faults, and return how many were read."""
    read_bytes = 0
    for _, read_bytes in _split(_Span(path), encoding):
        if read_bytes >= budget_bytes:
            break
    return read_bytes


def _is_gzip(path: str) -> bool:
    return path.lower().endswith(".gz")


def _cut(path: str) -> Iterator[tuple[str, int, int]]:
    size_bytes = Path(path).stat().st_size
    step_bytes = max(PART_BYTES, size_bytes // MAX_PARTS)
    start = 0
    with Path(path).open("rb") as file:
        while size_bytes - start >= 2 * step_bytes:
            file.seek(start + step_bytes)
            if not file.readline(MAX_LINE_CHARACTERS).endswith(b"\n"):
                break
            yield path, start, file.tell()
            start = file.tell()
    if start < size_bytes:
        yield path, start, size_bytes


def _blocks(span: _Span) -> Iterator[bytes]:
    """The span's bytes, and then an empty block."""
    path, at, stop = span
    with gzip.open(path) if _is_gzip(path) else Path(path).open("rb") as file:
        file.seek(at)
        while block := file.read(CHUNK_BYTES if stop is None else min(CHUNK_BYTES, stop - at)):
            at += len(block)
            yield block
    if stop is not None and at < stop:
        raise _Fault("it has become shorter since the run began. Put the whole file back.")
    yield b""


def _split(span: _Span, encoding: str) -> Iterator[tuple[list[str], int]]:
    """Yield the span's lines in chunks, each with the number of bytes read so far."""
    # Python's utf-8-sig would take U+FEFF at the start of every span for a byte order mark.
    decoder = codecs.getincrementaldecoder(encoding.removesuffix("-sig"))()
    open_line: list[str] = []
    open_characters = count = read_bytes = 0
    try:
        for block in _blocks(span):
            state = decoder.getstate()
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeError as error:
                decoder.setstate(state)
                index = count + _lines_before_error(decoder, block)
                raise _Fault(_undecodable(error, encoding), index) from None
            if not span.start and not read_bytes:
                if "\0" in text and _is_wide(text):
                    raise _Fault(_WIDE, 0)
                if encoding == "utf-8-sig":
                    text = text.removeprefix("\ufeff")
            read_bytes += len(block)
            open_line.append(text)
            line_end = text.find("\n")
            if open_characters + (len(text) if line_end < 0 else line_end) > MAX_LINE_CHARACTERS:
                raise _Fault(_too_long(text), count)
            if line_end < 0:
                open_characters += len(text)
                continue
            text = "".join(open_line)
            chunk = (text.replace("\r\n", "\n") if "\r" in text else text).split("\n")
            open_line = [chunk.pop()]
            open_characters = len(open_line[0])
            count += len(chunk)
            yield chunk, read_bytes
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise _Fault(_bad_gzip(error), count) from None
    if last := "".join(open_line):
        if not span.start and not count and "\r" in last:
            raise _Fault(_BARE_RETURNS, 0)
        yield [last], read_bytes


def _is_wide(head: str) -> bool:
    """Whether this is UTF-16 or UTF-32 with no byte order mark, which decodes without an error."""
    if ends := head.count("\n"):
        units = [head[at : at + 2] for at in range(0, len(head), 2)]
        return ends in (units.count("\0\n"), units.count("\n\0")) and head.count("\0") > ends
    return 3 * head.count("\0") > len(head)


def _lines_before_error(decoder: codecs.IncrementalDecoder, block: bytes) -> int:
    count = 0
    for at in range(len(block)):
        try:
            count += decoder.decode(block[at : at + 1]).count("\n")
        except UnicodeError:
            break
    return count


def _undecodable(error: UnicodeError, encoding: str) -> str:
    cause = str(error)
    if isinstance(error, UnicodeDecodeError):
        cause = f"{error.reason}: 0x{error.object[error.start : error.end].hex()}"
    return (
        f"it is not {encoding.removesuffix('-sig')} text ({cause}). "
        'Pass the encoding that it has to smp.lines, such as encoding="cp1252" or "utf-16".'
    )


def _too_long(sample: str) -> str:
    if "\r" in sample[:-1] and "\n" not in sample:
        return _BARE_RETURNS
    return (
        f"the line has more than {MAX_LINE_CHARACTERS:,} characters. "
        "Break it up, or read the file with smp.files or an smp.Source of your own."
    )


def _bad_gzip(error: Exception | str) -> str:
    return f"it is cut short, damaged or not gzip ({error}). Fetch or compress it again."


@contextmanager
def _named(span: _Span, advice: str = "") -> Iterator[None]:
    """Turn whatever is wrong with a span into a `BadInput` that says where."""
    try:
        yield
    except _Fault as fault:
        place = span.path if fault.index is None else _place(span, fault.index)
        raise BadInput(f"{place}: {fault.cause}{advice}") from None
    except OSError as error:
        raise BadInput(
            f"{span.path}: {error.strerror}. Check the path and its permissions; "
            f"a relative one starts at {Path.cwd()}"
        ) from None


def _place(span: _Span, index: int) -> str:
    try:
        return f"{span.path}, line {_lines_before(span) + index + 1}"
    except (OSError, _Fault):
        # The file is gone or cut, which must not hide the error that is being reported.
        return f"{span.path}, line {index + 1} after byte {span.start}"


def _lines_before(span: _Span) -> int:
    if not span.start:
        return 0
    status = Path(span.path).stat()
    counted = _counted((span.path, status.st_ino, status.st_size, status.st_mtime_ns))
    if span.start not in counted:
        known = max(offset for offset in counted if offset < span.start)
        between = _blocks(_Span(span.path, known, span.start))
        counted[span.start] = counted[known] + sum(block.count(b"\n") for block in between)
    return counted[span.start]


@lru_cache(maxsize=256)
def _counted(file_version: tuple[str, int, int, int]) -> dict[int, int]:
    """Offset -> lines before it, so that naming many lines reads a file only once."""
    return {0: 0}
