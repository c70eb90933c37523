import importlib
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from cases import slow_after
from jobs import ROOT, is_alive, until

STEPS = 100
# The method that calls the disk, the moment, the call, its folder, and how many calls are spared.
STEPS_OF_A_COMMIT = {
    "before the first commit of all": "Committer._append before link ledger 0",
    "amid a pack": "Committer.seal amid write objects 2",
    "before a pack has its name": "Committer.seal before rename objects 2",
    "before a pack's name is durable": "Committer.seal after rename objects 2",
    "after a pack": "Committer.seal after sync objects 2",
    "amid a manifest": "Committer._on_sealed amid write objects 2",
    "after a manifest": "Committer._on_sealed after sync objects 2",
    "amid a commit's text": "Committer._append amid write ledger 2",
    "before the link": "Committer._append before link ledger 1",
    "after the link": "Committer._append after link ledger 1",
    "before the news of a commit": "Committer._append after sync ledger 2",
    "amid the cleaning": "Cleaner.clean after unlink objects 1",
    "before the next refence": "Recovery.take_over before link ledger 0",
    "after the next refence": "Recovery.take_over after link ledger 0",
}


class Relay:
    def __init__(self, shell, audit):
        self.shell = shell
        self.audit = audit

    def start(self, ranks, masters=1, **env):
        self.diary = Path(tempfile.mkdtemp(dir=self.shell.folder))
        options = ["--commit-interval", 0.01]
        if masters == 2:
            options += ["--workers-per-master", (ranks - 1) // 2]
        env |= {"RELAY_DIARY": str(self.diary), "PYTHONPATH": str(ROOT)}
        program = Path(__file__).with_name("trapped.py")
        return self.shell.start("run", program, *options, "--", STEPS, np=ranks, env=env)

    def head(self):
        return self.shell.head("trapped.run")

    def wait_for_work(self, live):
        """Until this job has committed some."""
        before = self.head()
        incarnation, handled = (before.incarnation, before.life.handled) if before else (0, 0)

        def has_worked():
            assert live.running, live.err
            head = self.head()
            return head and head.incarnation > incarnation and head.life.handled > handled + 1

        until(has_worked)

    def audit_the_job(self):
        until(lambda: not any(is_alive(path.name) for path in self.diary.iterdir()))
        return self.audit.after(self.diary)

    def finish(self, ranks, masters=1):
        self.start(ranks, masters, RELAY_FINISH="1").wait(0)
        self.audit_the_job()
        self.audit.check_finished()
        self.shell.smpdc("verify", "trapped.run")


@pytest.fixture
def relay(shell, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    audit = importlib.import_module("experiments.relay").Audit(shell.folder / "trapped.run", STEPS)
    return Relay(shell, audit)


@pytest.mark.parametrize(
    ("masters", "sizes"), slow_after(1, [(1, [2, 7, 1, 4]), (2, [3, 8, 5, 6])])
)
def test_kills_at_random_moments_leave_the_exact_answer_on_any_ranks(relay, masters, sizes):
    chance = random.Random(masters)
    for turn, ranks in enumerate(sizes[:-1]):
        live = relay.start(ranks, masters)
        relay.wait_for_work(live)
        time.sleep(chance.uniform(0, 0.1))
        live.kill(chance if turn % 2 else None)
        relay.audit_the_job()
        assert (relay.head().ranks, relay.head().masters) == (ranks, masters)
    assert relay.shell.status("trapped.run")["state"] == "interrupted"
    relay.finish(sizes[-1], masters)
    assert relay.head().incarnation == len(sizes)


@pytest.mark.parametrize("first", [0, 1])
def test_a_kill_at_any_step_of_a_commit_loses_and_repeats_nothing_committed(relay, first):
    for turn, (step, trap) in enumerate([*STEPS_OF_A_COMMIT.items()][first::2]):
        ranks, masters = [(2, 1), (1, 1), (3, 2)][(turn + first) % 3]
        assert "The trap has sprung." in relay.start(ranks, masters, TRAP=trap).wait().err, step
        relay.audit_the_job()
    assert relay.audit.committed
    relay.finish(2)


@pytest.mark.parametrize("newer_has_finished", [False, True])
def test_a_frozen_job_exits_77_on_waking_and_has_harmed_nothing(relay, newer_has_finished):
    old = relay.start(2)
    relay.wait_for_work(old)
    frozen = old.ranks()
    old.signal(signal.SIGSTOP, frozen)
    if newer_has_finished:
        relay.finish(1)
    else:
        relay.wait_for_work(new := relay.start(1))
    taken = relay.head()

    old.signal(signal.SIGCONT, frozen)
    assert old.wait(77).err.count("A newer job has taken trapped.run over") == 1
    assert relay.head().job == taken.job
    if newer_has_finished:
        assert relay.head() == taken
        assert relay.shell.status("trapped.run")["state"] == "finished"
        relay.audit.check_finished()
        relay.shell.smpdc("verify", "trapped.run")
    else:
        until(lambda: relay.head().number > taken.number)
        new.kill()
        relay.audit_the_job()
        relay.finish(2)


def test_the_audit_notices_work_that_is_done_again_and_a_wrong_answer(relay):
    live = relay.start(1)
    relay.wait_for_work(live)
    live.kill()
    relay.audit_the_job()
    with pytest.raises(AssertionError, match="done again"):
        relay.audit_the_job()
    with pytest.raises(AssertionError, match="the answer is wrong"):
        relay.audit.check_finished()


def test_the_scripts_audit_notices_a_call_that_is_made_again(shell, tmp_path_factory):
    script = importlib.import_module("experiments.scripted_relay")
    diary = tmp_path_factory.mktemp("diary")
    env = {"RELAY_DIARY": str(diary), "PYTHONPATH": str(ROOT)}
    live = shell.start("run", script.__file__, "--", 2, np=2, env=env)
    until(lambda: any(b" round 0 5" in path.read_bytes() for path in diary.iterdir()))
    number = shell.head("scripted_relay.run").number
    until(lambda: shell.head("scripted_relay.run").number > number + 1)
    live.kill()
    until(lambda: not any(is_alive(path.name) for path in diary.iterdir()))
    audit = script.Audit(shell.folder / "scripted_relay.run", 2)
    audit.after(diary)
    with pytest.raises(AssertionError, match="the answer is wrong"):
        audit.check_finished()
    shell.write(script.CALLS_DIARY, "0 call 3\n")
    with pytest.raises(AssertionError, match="done again: call 3"):
        audit.after(tmp_path_factory.mktemp("diary"))


def test_the_demo_resumes_on_other_ranks_and_verifies_its_answer(shell):
    for number in range(20):
        shell.write(f"library/m{number}.py", f"def f{number}(x): return x + y\n" * 2000)
    line = ("run", "smpdc_mpi.demo", "--commit-interval", 0, "--", "library")
    # Killed from within, since on a fast machine a watcher would come too late.
    shell.write(
        "hook/sitecustomize.py",
        """
        import os, sys
        def kill_at_the_third_commit(event, args):
            if event == "os.link" and str(args[1]).endswith("000003.json"):
                os.kill(os.getpid(), 9)
        sys.addaudithook(kill_at_the_third_commit)
        """,
    )
    shell.smpdc(*line, np=2, code=None, env={"PYTHONPATH": "hook"})
    assert shell.head("demo.run").state == "open"
    done = shell.smpdc(*line, np=3)
    assert "Resuming demo.run" in done.err
    assert "Indexed 240,000 words (24 distinct) in 20 files." in done.out
    assert done.out.endswith("Verified: the index equals a plain count.\n")


@pytest.mark.slow
@pytest.mark.parametrize("seed", ["0", "1"], ids=["flows", "script"])
def test_the_campaign_reports_its_kills(tmp_path, seed):
    command = [sys.executable, "-m", "experiments.kills", "--kills", "1", "--seed", seed]
    subprocess.run([*command, "--report", tmp_path / "kills.md"], cwd=ROOT, check=True)
    assert "Jobs killed with SIGKILL: 1. Runs: 1." in (tmp_path / "kills.md").read_text()
