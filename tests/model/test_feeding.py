import gzip
from pathlib import Path

import pytest


@pytest.mark.parametrize("source", ["range(0)", "[]", "range(90, 0, -3)", "[(1,), 'a', None] * 9"])
def test_each_item_of_a_range_or_list_is_fed_once(desk, source):
    results = desk.results(f"def start(): smp.feed({source}, smp.emit)")
    assert sorted(results, key=repr) == sorted(eval(source), key=repr)


def test_lines_come_without_their_ends_from_plain_and_gzip_files(desk):
    Path("a.txt").write_bytes(b"\xef\xbb\xbfone\r\n\ntwo \x0c\nlast")
    Path("b.gz").write_bytes(gzip.compress("três\n".encode()))
    Path("c.txt").write_bytes("quatre é\n".encode("cp1252"))
    Path("empty.txt").touch()
    results = desk.results("""
        def start():
            smp.feed(smp.lines("a.txt", "b.gz", "empty.txt"), smp.emit)
            smp.feed(smp.lines("c.txt", encoding="cp1252"), smp.emit)
    """)
    assert sorted(results) == ["", "last", "one", "quatre é", "três", "two \x0c"]


def test_a_large_file_is_read_by_all_ranks(desk):
    Path("large.txt").write_text(("x" * 9999 + "\n") * 700)
    results = desk.results(
        """
        PROCESS = object()
        def count(lines):
            smp.emit((id(PROCESS), len(lines)))
        def start():
            smp.feed(smp.lines("large.txt"), count, batch=100)
        """,
        faults=False,
    )
    assert sum(count for _, count in results) == 700
    assert len({process for process, _ in results}) == 3


def test_files_are_fixed_when_the_source_is_made(desk):
    for name in "a.dat", "deep/er/b.dat":
        desk.write(name, "")
    results = desk.results(
        """
        def start():
            source = smp.files("**/*.dat", "a.dat")
            open("late.dat", "w").close()
            smp.feed(source, smp.emit)
        """,
        faults=False,
    )
    assert sorted(results) == [Path("a.dat"), Path("deep/er/b.dat")]


def test_a_pattern_without_a_match_is_an_error(desk):
    assert "No file matches *.dat" in desk.failure("def start(): smp.files('*.dat')")


@pytest.mark.parametrize("source", ["range(50)", "list(range(50))", "smp.lines('n')", "Own()"])
def test_batches_are_lists_of_up_to_so_many_items(desk, source):
    Path("n").write_text("".join(f"{n}\n" for n in range(50)))
    batches = desk.results(f"""
        class Own(smp.Source):
            def parts(self):
                return [0, 25]
            def read(self, part, cursor):
                for at in range(cursor or 0, 25, 5):
                    yield range(part + at, part + at + 5), at + 5
        def start():
            smp.feed({source}, smp.emit, batch=4)
    """)
    assert {type(batch) for batch in batches} == {list}
    assert max(map(len, batches)) == 4
    assert sorted(int(item) for batch in batches for item in batch) == list(range(50))


def test_a_batch_may_be_a_numpy_integer(desk):
    program = "import numpy\ndef start(): smp.feed([1, 2], smp.emit, batch=numpy.int64(2))"
    assert desk.results(program, faults=False) == [[1, 2]]


@pytest.mark.parametrize("seed", range(3))
def test_a_source_of_ones_own_is_read_from_its_cursors(desk, seed):
    results = desk.results(
        """
        from dataclasses import dataclass
        @dataclass(frozen=True)
        class Pages(smp.Source[tuple[str, int]]):
            books: list[str]
            pages: int
            def parts(self):
                return self.books
            def read(self, part, cursor):
                for page in range(cursor["next"] if cursor else 0, self.pages, 2):
                    yield [(part, page), (part, page + 1)], {"next": page + 2}
        def start():
            smp.feed(Pages(["a", "b", "c"], 40), smp.emit)
        """,
        seed=seed,
    )
    assert sorted(results) == [(book, page) for book in "abc" for page in range(40)]


def test_handlers_items_and_tasks_can_feed_too(desk):
    Path("a.txt").write_text("one\ntwo\n")
    run = desk.run("""
        class X(smp.Flow):
            seen: list = []
            def go(self):
                smp.feed(smp.lines("a.txt"), self.note)
            def note(self, item):
                self.seen.append(item)
        def fan(key):
            smp.feed(["fanned"], X.at(key).note)
        def start():
            for key in range(3):
                X.at(key).go()
                smp.submit(fan, key)
            smp.feed(range(3), fan)
    """)
    seen = [sorted(state["seen"]) for state in run.states("X").values()]
    assert seen == [["fanned", "fanned", "one", "two"]] * 3


def test_an_input_is_an_absolute_path_wherever_it_is_declared(desk):
    Path("a.txt").touch()
    results = desk.results("""
        TOP = smp.input("a.txt")
        def item(_):
            smp.emit(smp.input("a.txt"))
        def start():
            smp.emit(TOP)
            smp.feed(range(2), item)
    """)
    assert results == [desk.folder / "a.txt"] * 3
