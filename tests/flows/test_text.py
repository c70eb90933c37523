import gzip
import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from smpdc_mpi.flows import text
from smpdc_mpi.flows.errors import BadInput
from smpdc_mpi.flows.text import Lines, lines


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny(monkeypatch):
    """Parts and chunks so small that their edges fall inside characters and line ends."""
    monkeypatch.setattr(text, "PART_BYTES", 16)
    monkeypatch.setattr(text, "CHUNK_BYTES", 5)


def write(data, name="in.txt"):
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return name


def rebuilt(source):
    copy = Lines.__new__(Lines)
    vars(copy).update(source._stored())
    return copy


def read(source):
    reader = rebuilt(source)
    return [
        line for part in source.parts() for chunk, _ in reader.read(part, None) for line in chunk
    ]


@settings(
    derandomize=True,
    max_examples=150,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.text("a\u00e9\u0a0a\U0001f600\n\n\r\x0c\x85\u2028\ufeff", max_size=80),
    st.sampled_from(["utf-8-sig", "utf-8", "utf-16", "utf-32-be", "gb18030", "utf-7"]),
    st.sampled_from(["in.txt", "in.txt.gz"]),
)
def test_lines_are_the_same_however_the_file_is_cut_or_resumed(tiny, body, encoding, name):
    body = "first\n" + body
    source = lines(write(body.encode(encoding), name), encoding=encoding)
    *ended, last = re.split("\r?\n", body)
    assert read(source) == ended + [last] * bool(last)
    for part in source.parts():
        chunks = list(source.read(part, None))
        for done, (_, cursor) in enumerate(chunks, 1):
            assert list(source.read(part, cursor)) == chunks[done:]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", []),
        (b"\xef\xbb\xbf", []),
        (b"\n", [""]),
        (b"\xef\xbb\xbfa\r\nb", ["a", "b"]),
        (b"10%\r100%\n", ["10%\r100%"]),
        (b"a\0b\nc\n", ["a\0b", "c"]),
        (b"a\0b\0\n", ["a\0b\0"]),
    ],
)
def test_small_files(data, expected):
    assert read(lines(Path(write(data)))) == expected


def test_a_stateful_encoding_is_one_part(tiny):
    source = lines(write("한국어\n".encode("iso2022_kr") * 20), encoding="iso2022_kr")
    assert len(list(source.parts())) == 1
    assert read(source) == ["한국어"] * 20


def test_a_large_file_has_parts_of_a_megabyte_and_keeps_its_spelling():
    source = lines(write(b"0123456789\n" * 400_000))
    assert [(stop - start) >> 20 for _, start, stop in source.parts()] == [1, 1, 1, 1]
    assert source._inputs() == ["in.txt"]
    assert "in.txt" not in repr(source._stored())


def test_naming_every_line_reads_the_file_once(tiny, monkeypatch):
    source = lines(write(b"".join(b"%d\n" % number for number in range(1, 201))))
    parts = {
        part: [line for chunk, _ in source.read(part, None) for line in chunk]
        for part in source.parts()
    }
    spans, blocks = [], text._blocks
    monkeypatch.setattr(text, "_blocks", lambda span: spans.append(span) or blocks(span))
    for part, numbers in parts.items():
        for index, number in enumerate(numbers):
            assert rebuilt(source).where(part, index) == f"in.txt, line {number}"
    assert 0 < sum(span.stop - span.start for span in spans) <= Path("in.txt").stat().st_size


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        (b"a\rb\rc\r", "utf-8", r"line 1: its lines end in a bare \\r"),
        (b"a\nb\ncaf\xe9\n", "utf-8-sig", "line 3: it is not utf-8 text .*0xe9.*encoding="),
        (b"a\n" * 40_000 + b"\xff", "utf-8", "line 40001: .*encoding="),
        (b"a\n\xe2\x82", "utf-8", "line 2: .*encoding="),
        (b"\xef\xbb", "utf-8-sig", "line 1: .*encoding="),
        ("a\nb\n".encode("utf-16"), "utf-8-sig", "line 1: .*encoding=.*utf-16"),
        ("a\nb\n".encode("utf-16-le"), "utf-8-sig", "line 1: .*encoding=.*utf-16"),
        ("ab".encode("utf-16-be"), "utf-8-sig", "line 1: .*encoding=.*utf-16"),
        ("шли дни \r\n".encode("utf-16-le"), "utf-8", "line 1: .*encoding=.*utf-16"),
        ("a\nb\n".encode("utf-16") + b"\0\xdc", "utf-16", "line 3: .*encoding="),
        (b"plain text\n!", "utf-16", "line 1: .*encoding="),
        (b"a\n", "utf-9", "'utf-9' is no text encoding.*encoding="),
        (b"a\n", "hex", "'hex' is no text encoding"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bad_text_is_refused_at_once_with_its_place_and_cure(data, encoding, message):
    with pytest.raises(BadInput, match=f"^in.txt.*{message}") as caught:
        lines(write(data), encoding=encoding)
    assert "--fresh" not in str(caught.value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "No such file"),
        (Path.mkdir, "directory"),
        (os.mkfifo, "pipe"),
        (Path.touch, "cut short"),
        (lambda path: path.write_bytes(b"not gzip"), "not gzip"),
        (lambda path: path.write_bytes(gzip.compress(b"a\n" * 999)[:-9]), "cut short"),
    ],
)
def test_what_is_no_whole_file_is_refused(make, message):
    make(Path("in.gz"))
    with pytest.raises(BadInput, match=f"^in.gz.*{message}"):
        lines(write(b"fine\n"), "in.gz")


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read any file")
def test_an_unreadable_file_is_refused():
    Path(write(b"a\n")).chmod(0)
    with pytest.raises(BadInput, match="Permission denied"):
        lines("in.txt")


def test_paths_must_be_given_one_by_one():
    with pytest.raises(BadInput, match="no path"):
        lines()
    with pytest.raises(TypeError, match=r"lines\(\*paths\)"):
        lines(["a.txt"])


@pytest.mark.parametrize(("line", "message"), [(b"x" * 31, "more than 30"), (b"x\r" * 30, "bare")])
def test_a_line_past_the_limit_is_refused(tiny, monkeypatch, line, message):
    monkeypatch.setattr(text, "MAX_LINE_CHARACTERS", 30)
    assert read(lines(write(b"x" * 30 + b"\n"))) == ["x" * 30]
    with pytest.raises(BadInput, match=f"line 2: .*{message}"):
        lines(write(b"a\n" + line + b"\n"))


def test_a_fault_past_the_checked_bytes_is_met_when_read(tiny, monkeypatch):
    monkeypatch.setattr(text, "CHECKED_BYTES", 100)
    source = lines(write(b"a\n" * 40, "a.txt"), write(b"a\n" * 40 + b"\xff\n"))
    with pytest.raises(BadInput, match=r"(?s)^in\.txt, line 41: .*encoding=.*--fresh"):
        read(source)


def test_a_file_that_shrinks_is_not_taken_for_whole(tiny):
    source = lines(write(b"a\n" * 40))
    part = list(source.parts())[-1]
    write(b"a\n")
    with pytest.raises(BadInput, match="shorter"):
        list(source.read(part, None))
    assert source.where(part, 0) == f"in.txt, line 1 after byte {part[1]}"
