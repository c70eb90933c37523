"""Moves, steering, replay and the trace, with real ranks, files and kills."""

import json
import os
import signal
from xml.etree import ElementTree

import pytest
from jobs import until

import smpdc_mpi as smp

# Every flow is on rank 0, until `shift` moves some. TRAP in the environment names the phase of
# that move at which a rank kills itself, or asks rank 0's old seal to be sent again after it.
PAIRS = """
import os
import signal
import time
from pathlib import Path

import smpdc_mpi as smp
from smpdc_mpi.core.messages import Sealed
from smpdc_mpi.runtime.transport.messenger import EpochMessenger
from smpdc_mpi.runtime.buffers.trace import Trace

TALKERS, LISTENERS, AT_LEAST = 2, 3, 300


class Listener(smp.Flow[int]):
    heard: dict[int, int] = {}
    clock: int = 0

    def hear(self, talker: int, number: int) -> None:
        assert number == self.heard.get(talker, 0), "a message was lost, repeated or overtaken"
        self.heard[talker] = number + 1

    def peek(self) -> None:
        self.clock = time.time_ns()


class Talker(smp.Flow[int]):
    said: int = 0
    hushed: bool = False

    def talk(self) -> None:
        time.sleep(0.0005)
        for listener in range(LISTENERS):
            Listener.at(6 * listener).hear(self.key, self.said)
        self.said += 1
        if self.said < AT_LEAST or not self.hushed:
            Talker.at(self.key).talk()

    def hush(self) -> None:
        self.hushed = True


def start() -> None:
    for talker in range(TALKERS):
        Talker.at(6 * talker).talk()


def shift(survey: smp.Survey) -> dict:
    return {slot: 1 for slot in survey.slots if slot.slot == 6 and slot.rank == 0}


note, send, seals = Trace.note, EpochMessenger.send, []


def note_or_die(trace, kind, **facts):
    if kind == os.environ.get("TRAP"):
        os.kill(os.getpid(), signal.SIGKILL)
    note(trace, kind, **facts)


def send_late_too(link, rank, message):
    if type(message) is Sealed and link.rank == 0 and os.environ.get("TRAP") == "late":
        seals.append(message)
        if len(seals) > 1 and seals[-2].seal.token != message.seal.token:
            send(link, rank, seals[-2])
    send(link, rank, message)


Trace.note, EpochMessenger.send = note_or_die, send_late_too
"""


@pytest.fixture
def pairs(shell):
    shell.write("pairs.py", PAIRS)
    return shell


def hush(shell):
    for key in (0, 6):
        shell.smpdc("send", "pairs.run", f"Talker:{key}", "hush")


def check_the_answer(shell):
    run = smp.open(shell.folder / "pairs.run")
    said = {key: state["said"] for key, state in run.states("Talker").items()}
    assert min(said.values()) >= 300
    assert [state["heard"] for state in run.states("Listener").values()] == [said] * 3
    return run


def started(shell, *words, **options):
    job = shell.start("run", "pairs.py", *words, np=2, **options)
    until(lambda: (head := shell.head("pairs.run")) and head.life.messages > 10, "some work")
    return job


@pytest.mark.slow
def test_a_kill_at_each_phase_of_a_move_resumes_to_the_exact_answer_and_replays(pairs):
    started(pairs, "--record", "--placement", "pinned").kill()
    line = ("run", "pairs.py", "--record", "--placement", "shift", "--commit-interval", "0.02")
    moved = []
    for number in range(10):
        before = pairs.head("pairs.run").life.moves
        killed = pairs.smpdc(*line, np=2 + number % 2, code=None, env={"TRAP": f"M{number}"})
        assert killed.code not in (0, 1, 2, 70, 74, 75, 77), killed.err
        moved += [number] * (pairs.head("pairs.run").life.moves > before)
    assert moved == [3, 6, 7, 8, 9], "the lease is the old one until the link, and then the new"
    hush(pairs)
    pairs.smpdc(*line, np=3)
    check_the_answer(pairs)
    assert "matches all 5 flows" in pairs.smpdc("replay", "pairs.run").out

    pairs.smpdc("trace", "pairs.run", "trace.json")
    events = json.loads((pairs.folder / "trace.json").read_text())["traceEvents"]
    names = [event["name"] for event in events]
    assert (names.count("kill"), names.count("job starts")) == (11, 12)
    assert {"load", "commit"} <= set(names)
    pairs.smpdc("trace", "pairs.run", "trace.svg")
    assert ElementTree.parse(pairs.folder / "trace.svg").getroot().tag.endswith("svg")
    assert "must end in" in pairs.smpdc("trace", "pairs.run", "trace.txt", code=2).err

    pairs.smpdc("send", "pairs.run", "Listener:6", "peek")
    pairs.smpdc("run", "pairs.py", "--record")
    caught = pairs.smpdc("replay", "pairs.run", code=1).err
    assert "Listener.at(6) differs" in caught
    assert "Set by Listener.peek" in caught
    pairs.smpdc("send", "pairs.run", "Listener:6", "peek")
    pairs.smpdc("run", "pairs.py")
    assert "has a hole" in pairs.smpdc("replay", "pairs.run", code=2).err


def test_a_live_job_is_steered_from_another_shell(pairs):
    job = started(pairs, "--placement", "pinned", env={"TRAP": "late"})

    def contract(flow):
        return json.loads(pairs.smpdc("status", "pairs.run", "--flow", flow, "--json").out)

    before = contract("Listener:6")
    assert "is on rank 1" in pairs.smpdc("move", "pairs.run", "Listener:6", 1).out
    until(lambda: pairs.head("pairs.run").life.refused, "the late seal to be refused")
    after = contract("Listener:6")
    assert [each["binding_lease"]["rank"] for each in (before, after)] == [0, 1]
    assert after["fencing_token"] > before["fencing_token"]
    assert "no rank 2" in pairs.smpdc("move", "pairs.run", "Listener:6", 2, code=2).err

    pairs.smpdc("drain", "pairs.run", 0)
    assert contract("Talker:0")["binding_lease"]["rank"] == 1
    assert (
        "no class or function Nobody"
        in pairs.smpdc("revoke", "pairs.run", "Listener", "Nobody", code=2).err
    )
    assert "may no longer" in pairs.smpdc("revoke", "pairs.run", "Listener", "Talker").out
    assert " sent, " in pairs.smpdc("status", "pairs.run").out
    hush(pairs)
    job.wait(0)
    check_the_answer(pairs)
    assert pairs.status("pairs.run")["refused"] == 2, "one for the move, and one for the drain"
    assert "No job took" in pairs.smpdc("move", "pairs.run", "Listener:6", 0, code=2).err


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_a_rank_whose_cpus_are_changed_from_outside_rebinds(pairs):
    job = started(pairs, "--placement", "pinned")
    first, second = job.ranks()
    elsewhere = os.sched_getaffinity(second)
    os.sched_setaffinity(first, elsewhere)

    def contract():
        return smp.open(pairs.folder / "pairs.run").contract("Talker", 0)

    until(lambda: contract().topology_generation == 1, "a new topology generation")
    assert set(contract().observed_processing_unit["cpus"]) <= elsewhere
    job.signal(signal.SIGTERM)
    job.wait(75)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_flows_that_all_start_on_one_rank_are_spread_by_default(pairs):
    job = started(pairs)
    until(lambda: pairs.head("pairs.run").life.moves, "a move")
    hush(pairs)
    job.wait(0)
    run = check_the_answer(pairs)
    assert {run.contract("Talker", key).binding_lease["rank"] for key in (0, 6)} == {0, 1}


def test_an_unknown_policy_is_refused(pairs):
    refused = pairs.smpdc("run", "pairs.py", "--placement", "best", code=2)
    assert "no placement policy best" in refused.err
