"""Scripts as people have them: the block `if __name__ == "__main__":`, and standard input."""

import subprocess
import sys

import pytest

HEAD = "import argparse, sys, click\nimport smpdc_mpi as smp\nSCALE = 1\n"
HEAD += "def scaled(n): return n * SCALE\n"
HEAD += "def work(n): smp.emit(smp.Pool().submit(scaled, n).result())\n"
HEAD += "def parse(argv=None):\n    parser = argparse.ArgumentParser()\n"
HEAD += "    parser.add_argument('--n', type=int)\n    return parser.parse_args(argv)\n"
BLOCK = "\nif __name__ == '__main__':\n    "


@pytest.mark.parametrize(
    ("main", "block"),
    [
        ("def main(): work(1)", "SCALE = parse().n\n    main()"),
        ("def main(args): work(args.n)", "main(parse())"),
        ("def main(argv=None): work(parse(argv).n)", "sys.exit(main())"),
        ("@click.command()\n@click.option('--n', default=0)\ndef main(n): work(n)", "main()"),
        ("async def main(): work(5)", "import asyncio\n    asyncio.run(main())"),
    ],
)
def test_a_script_that_reads_its_command_line_is_entered_through_its_block(desk, main, block):
    assert desk.results(main + BLOCK + block, "--n", 5, header=HEAD, faults=False) == [5]


def test_the_parameters_of_main_get_the_command_line_if_the_script_does_not_read_it(desk):
    assert desk.results("def main(n: int = 1): smp.emit(n)" + BLOCK + "main()", 5) == [5]


@pytest.mark.parametrize(
    "first", ["args = lambda: smp.args()", "args = smp.args", "from smpdc_mpi import args"]
)
def test_they_get_it_too_if_the_script_calls_smp_args_by_any_name(desk, first):
    script = f"{first}\ndef main(n: int = 1): smp.emit(args().n){BLOCK}main()"
    assert desk.results(script, 5, header=HEAD, faults=False) == [5]


def test_importing_every_name_is_no_call_of_smp_args(desk):
    script = f"from smpdc_mpi import *\ndef main(argv=None): smp.emit(argv){BLOCK}main('block')"
    assert desk.results(script, header=HEAD, faults=False) == ["block"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("def main(n: int = 1): pass" + BLOCK + "SCALE = 2\n    main()", "to the top of `main`"),
        ("def main(): return 3" + BLOCK + "raise SystemExit(main())", "SystemExit: 3"),
    ],
)
def test_nothing_in_the_block_is_passed_over_in_silence(desk, text, said):
    assert said in desk.failure(text)


def test_main_reads_standard_input_and_an_edit_to_its_block_is_a_change(shell):
    script = HEAD + "def main(): print(sum(map(int, sys.stdin)) * SCALE); work(1)" + BLOCK
    shell.write("script.py", script + "SCALE = 2; main()")
    command = [sys.executable, "-m", "smpdc_mpi", "run", "script.py"]
    assert subprocess.check_output(command, input=b"1\n2\n", cwd=shell.folder) == b"6\n"
    shell.write("script.py", script + "SCALE = 3; main()")
    assert "--accept-changes" in shell.smpdc("run", "script.py", code=2).err
