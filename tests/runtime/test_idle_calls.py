import smpdc_mpi as smp

PROGRAM = """
    import smpdc_mpi as smp
    from smpdc_mpi.flows import context

    def start():
        smp.after(0.25, register)

    def register():
        smp.when_idle(tell, context.current.context.now_s())

    def tell(registered_s):
        smp.emit(context.current.context.now_s() - registered_s)
"""


def test_an_idle_call_from_a_timer_waits_for_no_report_of_progress(shell):
    """Reports come every 0.1 simulated seconds."""
    path = shell.write("after_a_timer.py", PROGRAM)
    runs = (smp.simulate(path, ranks=2, seed=seed, faults=False) for seed in range(4))
    waits_s = [wait_s for run in runs for wait_s in run.results()]
    assert len(waits_s) == 4
    assert max(waits_s) < 0.03
