"""Files and bytes follow the live data, whatever the run has been through."""

from contextlib import suppress

import pytest
from jobs import until
from robust.ticking import ENDURING

import smpdc_mpi as smp
from smpdc_mpi.host.disk import RealDisk
from smpdc_mpi.host.heartbeat import status_of
from smpdc_mpi.store.reader.verification import verify


def footprint(directory):
    sizes = []
    for path in directory.rglob("*.*"):
        with suppress(FileNotFoundError):
            sizes.append(path.stat().st_size)
    return len(sizes), sum(sizes)


def live_bytes(run):
    results = list(run.results())
    assert [result["tick"] for result in results] == list(range(len(results)))
    records = list(run.states("Record").values())
    assert all(set(record["load"]) == {str(record["writes"] % 10)} for record in records)
    return sum(len(each["load"]) for each in (*records, *run.states("Visit").values(), *results))


@pytest.mark.slow
def test_files_and_bytes_follow_live_data_over_restarts_while_others_read(shell):
    directory = shell.folder / "churn.run"
    disk, number = RealDisk(directory), 0
    for ranks in (2, 3, None, 2):
        job = shell.start(
            "run", ENDURING / "churn.py", "--commit-interval", 0, "--", 10**9, np=ranks
        )
        until(lambda job=job: "rank 0]" in job.err or not job.running)
        early = smp.open(directory)
        early_bytes = live_bytes(early)
        goal = number + 15
        while (number := status_of(disk).head.number) < goal:
            assert job.running, job.err
            verify(disk)
            live_bytes(smp.open(directory))
        assert live_bytes(early) == early_bytes  # Its packs have been deleted meanwhile.
        shell.smpdc("stop", directory)
        job.wait(75)
        files, size_bytes = footprint(directory)
        number = shell.head(directory).number
        assert files < 100
        assert size_bytes < 3 * live_bytes(smp.open(directory)) + (1 << 20)


def test_the_journal_does_not_grow_with_flows_that_were_closed(shell):
    shell.write(
        "p.py",
        """
        import smpdc_mpi as smp

        class Visit(smp.Flow[int]):
            load: bytes = b""

            def begin(self) -> None:
                self.load = bytes(200)

            def end(self) -> None:
                if self.key % 1000:
                    self.close()

            def end_all(self) -> None:
                Visit.all().end()

        def begin(key: int) -> None:
            Visit.at(key).begin()

        def start() -> None:
            smp.feed(range(40_000), begin)
        """,
    )
    shell.smpdc("run", "p.py", np=2)
    assert footprint(shell.folder / "p.run")[1] > 8_000_000
    shell.smpdc("send", "p.run", "Visit:0", "end_all")
    # A commit amid the closing leaves a file of small packs, which a later run would give up.
    shell.smpdc("run", "p.py", "--commit-interval", 3600, np=3)
    assert sorted(smp.open(shell.folder / "p.run").states("Visit")) == list(range(0, 40_000, 1000))
    assert footprint(shell.folder / "p.run")[1] < 300_000


def test_a_long_text_among_small_states_is_not_kept_in_every_version(shell):
    shell.write(
        "p.py",
        """
        from functools import partial

        import smpdc_mpi as smp

        class Note(smp.Flow[int], place=lambda key: 0):
            text: str = ""

            def write(self, size_bytes: int, times: int) -> None:
                self.text = "x" * size_bytes
                if times > 1:
                    smp.effect(nothing, key=times, then=partial(again, size_bytes, times - 1))

        def nothing(ticket) -> None:
            pass

        def again(size_bytes: int, times: int, _: None) -> None:
            Note.at(0).write(size_bytes, times)

        def start() -> None:
            for key in range(1, 500):
                Note.at(key).write(1, 1)
            Note.at(0).write(1_000_000, 6)
        """,
    )
    shell.smpdc("run", "p.py", "--commit-interval", 0)
    assert footprint(shell.folder / "p.run")[1] < 3_000_000
