"""What a benchmark is made of, and what it yields."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from experiments.bench.launchers import Launcher


@dataclass(frozen=True)
class Contender:
    name: str
    launcher: Launcher
    size: int  # units of work in a sample; a slow tool gets fewer, and rates are compared
    answer: Callable[..., object] | None = None  # where it is not the work's
    title: str = ""  # of its row in the pages, where that is not the work's


@dataclass(frozen=True)
class Ratio:
    """The subject's rate over the other's, round by round."""

    subject: str
    other: str
    at_least: float | None = None
    until_answer: bool = False  # a script's span then leaves out its exit and last commit
    title: str = ""  # of its row among the costs in `docs/figures.md`, if it has one

    @property
    def label(self) -> str:
        return self.subject + ", until `main` has the answer" * self.until_answer

    @property
    def metric(self) -> str:
        return "rate_until_answer" if self.until_answer else "rate"


@dataclass(frozen=True)
class Quantity:
    """One of the subject's own figures, and perhaps a bound on it."""

    subject: str
    metric: str
    bound: float | None = None
    is_floor: bool = False
    in_every_round: bool = False
    title: str = ""  # as for a ratio


@dataclass(frozen=True)
class Work:
    name: str
    title: str
    unit: str
    answer: Callable[..., object]  # takes the same arguments as the contenders
    contenders: list[Contender]
    goals: list[Ratio | Quantity]
    rounds: int = 5
    more_args: tuple[int | str, ...] = ()  # they follow the size
    write_input: Callable[[Path, int], None] | None = None  # its path then stands for the size


@dataclass
class Series:
    """One contender's samples. Entry `i` of each metric is from round `i`."""

    size: int
    version: str = ""
    not_run: str = ""
    failure: str = ""
    metrics: dict[str, list[float]] = field(default_factory=dict)


@dataclass
class Measurement:
    """All samples of one work, from one run. It is stored and replaced only as a whole."""

    quick: bool
    context: dict[str, str]
    series: dict[str, Series]

    def fits(self, work: Work) -> bool:
        """Whether the work still has these contenders, these sizes, and no new figure."""
        sizes = {name: series.size for name, series in self.series.items()}
        return sizes == {each.name: each.size for each in work.contenders} and all(
            goal.metric in metrics
            for goal in work.goals
            if (metrics := self.series[goal.subject].metrics)
        )


type Measured = list[tuple[Work, Measurement]]
