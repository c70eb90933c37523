"""PageRank: a flow for each node, and `smp.when_idle` between the phases.

    mpirun -np 4 python -m smpdc_mpi run examples/pagerank.py -- edges.txt

A line holds the numbers of two nodes, from and to, with blanks, a comma or a semicolon between
them. `#` and `%` begin a comment. An edge that is given twice counts once.
"""

import heapq
import re

import smpdc_mpi as smp

DAMPING = 0.85
# Rank travels in whole units. Integers add up alike in any order of arrival; floats would not.
UNITS = 10**18
# What a spreadsheet leaves in a broken cell, such as #N/A or #REF!, must not hide an edge.
COMMENT = re.compile(r"%.*|#(?!N/A|[A-Z/0]+[!?]).*")
FIELD = re.compile(r'[^\s,;"]+')


class Node(smp.Flow[int]):
    links: set[int] = set()
    units: int = 0
    received: int = 0

    def link(self, target: int) -> None:
        self.links.add(target)

    def exist(self) -> None:
        """A node that only has links to it is a node too."""

    def enrol(self) -> None:
        Graph.at().count()

    def receive(self, units: int) -> None:
        self.received += units

    def spread(self) -> None:
        if not self.links:
            Graph.at().strand(self.units)
        for target in self.links:
            Node.at(target).receive(self.units // len(self.links))

    def settle(self, base: int) -> None:
        units = base + int(DAMPING * self.received)
        Graph.at().note_change(abs(units - self.units))
        self.units, self.received = units, 0

    def report(self) -> None:
        smp.emit({"node": self.key, "rank": self.units / UNITS})


class Graph(smp.Flow[None]):
    nodes: int = 0
    rounds: int = 0
    stranded: int = 0
    """The rank of nodes without links, which goes to all alike."""
    change: int = 0

    def count(self) -> None:
        self.nodes += 1

    def strand(self, units: int) -> None:
        self.stranded += units

    def note_change(self, units: int) -> None:
        self.change += units

    def take_census(self) -> None:
        Node.all().enrol()
        self.stranded = UNITS
        smp.when_idle(self.settle)

    def settle(self) -> None:
        if self.nodes:
            Node.all().settle(int((1 - DAMPING) * UNITS + DAMPING * self.stranded) // self.nodes)
            self.stranded = self.change = 0
            smp.when_idle(self.spread)

    def spread(self) -> None:
        if self.change <= smp.args().tolerance * UNITS:
            Node.all().report()
        else:
            Node.all().spread()
            self.rounds += 1
            smp.when_idle(self.settle)


def read_edge(line: str) -> None:
    match FIELD.findall(COMMENT.sub("", line)):
        case []:
            pass
        case [source, target] if source.isdecimal() and target.isdecimal():
            Node.at(int(source)).link(int(target))
            Node.at(int(target)).exist()
        case _:
            raise ValueError(f"{line!r} is not two node numbers. If it is no edge, put # in front.")


def start(*paths: str, tolerance: float = 1e-6, encoding: str = "utf-8-sig") -> None:
    if not 1e-12 <= tolerance < 1:
        raise ValueError(
            f"Give a tolerance from 1e-12, where rounding begins, to 1: not {tolerance}."
        )
    smp.feed(smp.lines(*paths, encoding=encoding), read_edge)
    smp.when_idle(Graph.at().take_census)


def one_round(ranks: dict[int, float], links: dict[int, set[int]]) -> dict[int, float]:
    stranded = sum(rank for node, rank in ranks.items() if not links[node])
    after = dict.fromkeys(ranks, (1 - DAMPING + DAMPING * stranded) / len(ranks))
    for node, targets in links.items():
        for target in targets:
            after[target] += DAMPING * ranks[node] / len(targets)
    return after


def finish(run: smp.Run) -> None:
    ranks = {result["node"]: result["rank"] for result in run.results()}
    if not ranks:
        raise SystemExit("The input has no edges.")
    links = {key: node.links for key, node in run.states(Node).items()}
    edges, rounds = sum(map(len, links.values())), run.states(Graph)[None].rounds
    print(f"Ranked {len(ranks):,} nodes with {edges:,} edges in {rounds} rounds.")
    for node in heapq.nlargest(10, sorted(ranks), key=ranks.__getitem__):
        print(f"{ranks[node]:.6f}  {node}")
    after = one_round(ranks, links)
    if sum(abs(after[node] - ranks[node]) for node in ranks) > smp.args().tolerance:
        raise SystemExit("WRONG: a further round in plain Python changes the ranks.")
    print("Verified: a further round in plain Python leaves the ranks as they are.")
