"""A job's output on standard error: whole lines, and a progress bar on a terminal."""

import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING

from smpdc_mpi.core.counts import Counters, ErrorGroup
from smpdc_mpi.flows.errors import Exit
from smpdc_mpi.host.terminal import print_over_the_bar, watching_terminal
from smpdc_mpi.runtime.control import exit_messages
from smpdc_mpi.runtime.control.progress import Progress
from smpdc_mpi.runtime.control.shutdown import Ended
from smpdc_mpi.store.reader.run import Run

if TYPE_CHECKING:
    import rich.progress

_FIRST_LINE_S = 1.0
_LINES_APART_S = 60.0
_FIRST_BAR_S = 0.3
_BARS_APART_S = 0.2


class Display:
    """Prints a job's log lines, progress, first failures and closing line."""

    def __init__(self, quiet: bool, hint: str = "") -> None:
        self._quiet = quiet
        self._hint = hint
        self._columns = watching_terminal()
        if self._columns and not quiet:
            print_over_the_bar()
        self._began_s = time.monotonic()
        self._before: Counters | None = None
        self._next_s = 0.0
        self._failures: dict[str, ErrorGroup] = {}
        self._bar: rich.progress.Progress | None = None

    def log(self, rank: int, line: str) -> None:
        if not self._quiet:
            print(f"[rank {rank}] {line}", file=sys.stderr)

    def progress(self, progress: Progress) -> None:
        now_s = time.monotonic()
        if self._before is None:
            self._before, self._began_s = progress.before, now_s
            self._next_s = now_s + (_FIRST_BAR_S if self._columns else _FIRST_LINE_S)
            for line in self._hint.splitlines():
                self.log(0, line)
        self._show_new_failures(progress.error_groups)
        if self._quiet or now_s < self._next_s:
            return
        elapsed_s = now_s - self._began_s
        text = describe(progress, self._before, elapsed_s)
        if self._columns:
            self._next_s = now_s + _BARS_APART_S
            self._draw(progress, text)
        else:
            self._next_s = now_s + min(elapsed_s, _LINES_APART_S)
            self.log(0, text)

    def _show_new_failures(self, error_groups: list[ErrorGroup]) -> None:
        for group in filter(exit_messages.is_failure, error_groups):
            has_room = len(self._failures) < exit_messages.SHOWN_IN_FULL
            if has_room and group.cause not in self._failures:
                self._failures[group.cause] = group
                heading = f"{group.example} has failed. All other work goes on."
                print(heading, exit_messages.detail(group), sep="\n", file=sys.stderr)

    def _draw(self, progress: Progress, text: str) -> None:
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, TextColumn
            from rich.progress import Progress as Bar

            console = Console(stderr=True, force_terminal=True, width=self._columns)
            self._bar = Bar(
                BarColumn(None),
                TextColumn("{task.description}", markup=False),
                console=console,
                auto_refresh=False,
                transient=True,
                expand=True,  # What a task prints after a full line begins on the next.
                # Open MPI makes a rank's standard output a terminal, wherever its own goes.
                redirect_stdout=sys.stdout.isatty() and sys.stderr.isatty(),
            )
            self._bar.add_task("", total=None)
            self._bar.start()
            console.show_cursor()  # A kill would leave it hidden.
        done = _done(progress.life, progress)
        total = done + left if (left := _left(progress)) else None
        task = self._bar.tasks[0]
        task.total, task.completed, task.description = total, done, text
        self._bar.refresh()

    def conclude(self, ended: Ended, run: Callable[[], Run]) -> None:
        if self._bar:
            self._bar.stop()
        if ended.text:
            text = ended.text
            for shown in filter(None, map(exit_messages.detail, self._failures.values())):
                text = text.replace(shown, "    (shown above)")
            print(text, file=sys.stderr if ended.code else sys.stdout)
        elif ended.code == Exit.FINISHED and self._before is not None and not self._quiet:
            took_s = time.monotonic() - self._began_s
            handled = sum(work.handled for work in run().job.work.values())
            rate = handled / took_s
            self.log(0, f"Finished: {handled:,} handled in {took_s:.1f} s, {rate:,.0f} a second.")


def _done(work: Counters, progress: Progress) -> int:
    """The work done: tasks if there are any, as an item then mostly submits one, else items."""
    return work.tasks if progress.life.tasks or progress.gauges.tasks else work.items


def _left(progress: Progress) -> int | None:
    """Unknown while `main` runs, since its pool holds back all but a few tasks."""
    return None if progress.gauges.scripts else progress.left


def describe(progress: Progress, before: Counters, elapsed_s: float) -> str:
    life, parts = progress.life, []
    if left := _left(progress):
        done = _done(life, progress)
        unit = "tasks" if life.tasks or progress.gauges.tasks else "items"
        parts.append(f"{done:,} of {done + left:,} {unit}")
        if recent := done - _done(before, progress):
            parts.append(f"{timedelta(seconds=round(left * elapsed_s / recent))} left")
    parts.append(f"{life.handled:,} handled ({(life.handled - before.handled) / elapsed_s:,.0f}/s)")
    if progress.gauges.failed:
        parts.append(f"{progress.gauges.failed:,} failed")
    return ", ".join([*parts, f"commit {progress.commit}"])
