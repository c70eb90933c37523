"""Changed code is refused if it cannot take the calls that waiting work will make."""

PROGRAM = """
import smpdc_mpi as smp
from smpdc_mpi.flows import text

def broken(*arguments): raise ValueError

# A task cuts even a small file, and is parked.
text.COUNTED_AT_ONCE_BYTES = 0
text.Lines._next_parts = broken

def fed(value): pass
def after_task(value): pass
def after_effect(value): pass
def after_lone_effect(value): pass
def after_late_request(value): pass

def start():
    smp.feed(smp.lines("lines.txt", group=3), fed)
    smp.submit(broken, 1, then=after_task)
    for _ in range(100):  # More than the effect's state takes, so the others wait as messages.
        smp.effect(broken, key=1, then=after_effect)
    smp.effect(broken, key=1, then=after_late_request)
    smp.effect(broken, key=2, then=after_lone_effect)
"""


def test_a_target_is_checked_wherever_it_waits(shell):
    shell.write("lines.txt", "a\nb\nc\n")
    shell.write("job.py", PROGRAM)
    shell.smpdc("run", "job.py", code=1)
    for name in ("fed", "after_task", "after_lone_effect", "after_late_request"):
        shell.write("job.py", PROGRAM.replace(f"def {name}(value)", f"def {name}()"))
        refusal = shell.smpdc("run", "job.py", "--accept-changes", code=2).err
        assert f"no longer fits: {name}()" in refusal
    shell.write("job.py", PROGRAM.replace("(value): pass", "(value): print(value)"))
    shell.smpdc("run", "job.py", "--accept-changes", code=1)
