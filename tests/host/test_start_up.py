"""What a job does before its first handler, which every restart pays for again."""

PROGRAM = """
    import sys

    def start():
        pass

    def finish(run):
        from smpdc_mpi.program import user_modules

        print(user_modules._real.cache_info().currsize, *sys.modules)
"""
UNUSED = ("rich", "matplotlib", "joblib", "sqlite3", "multiprocessing", "asyncio")
UNUSED_OF_OURS = (
    "sim",
    "farm",
    "columns.table",
    "pool.executor",
    "runtime.columns",
    "flows.chunks",
)


def test_a_plain_job_imports_only_what_it_uses_and_resolves_no_librarys_paths(shell):
    shell.write("plain.py", PROGRAM)
    resolved, *modules = shell.smpdc("run", "plain.py", "--quiet").out.split()
    assert not {*UNUSED, *(f"smpdc_mpi.{name}" for name in UNUSED_OF_OURS)} & set(modules)
    assert int(resolved) < sum(name.startswith("numpy.") for name in modules)
