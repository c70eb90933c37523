"""Who may write which slot, and under which fencing token."""

from collections.abc import Iterator
from functools import lru_cache

from smpdc_mpi.core.records import Commit, Move, Seal, Token
from smpdc_mpi.flows.keys import SLOTS


def to_mask(slots: int) -> bytes:
    return slots.to_bytes(SLOTS // 8, "little")


def from_mask(mask: bytes) -> int:
    return int.from_bytes(mask, "little")


def members(slots: int) -> Iterator[int]:
    while slots:
        lowest = slots & -slots
        yield lowest.bit_length() - 1
        slots ^= lowest


@lru_cache(maxsize=4096)
def _dealt(rank: int, ranks: int) -> int:
    return sum(1 << slot for slot in range(rank, SLOTS, ranks))


class Leases:
    """The leases at one commit: a refence deals every class's slots round, and moves amend that."""

    def __init__(self, commit: Commit) -> None:
        self.ranks = commit.ranks
        self._refence = commit.refence
        self.moved = {(cls, slot): (rank, token) for cls, slot, rank, token in commit.moved}
        self.newest = max((token for *_, token in commit.moved), default=commit.refence)
        self._held: dict[tuple[int, int], int] = {}

    def lease(self, cls: int, slot: int) -> tuple[int, Token]:
        return self.moved.get((cls, slot)) or (slot % self.ranks, self._refence)

    def holder(self, cls: int, slot: int) -> int:
        return self.lease(cls, slot)[0]

    def held(self, cls: int, rank: int) -> int:
        """The slots of a class that a rank holds, as bits."""
        if (cls, rank) not in self._held:
            slots = _dealt(rank, self.ranks)
            for (moved_cls, slot), (holder, _) in self.moved.items():
                if moved_cls == cls:
                    slots = slots | 1 << slot if holder == rank else slots & ~(1 << slot)
            self._held[cls, rank] = slots
        return self._held[cls, rank]

    def permits(self, seal: Seal) -> bool:
        return seal.token == self.newest and not any(
            from_mask(layer.slots) & ~self.held(layer.cls, seal.rank) for layer in seal.layers
        )

    def after(self, moves: list[Move], token: Token) -> list[tuple[int, int, int, Token]]:
        moved = self.moved | {(cls, slot): (rank, token) for cls, slot, rank in moves}
        return [(*slot, *lease) for slot, lease in sorted(moved.items())]
