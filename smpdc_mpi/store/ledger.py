"""The ledger: the hash chain of commits, which alone defines what a run holds.

Invariants:
- Each commit holds the hash of the one before it, and of the refence before it.
- A job keeps every commit from the head's `floor` on, the head's `owner`, and every refence.
- A run needs none that is older than the head's `owner`, so a purge may take those.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from smpdc_mpi.core.records import Commit, RunIdentity
from smpdc_mpi.flows.errors import TakenOver
from smpdc_mpi.store.disk import Disk, read
from smpdc_mpi.store.errors import Missing, check_format, damaged
from smpdc_mpi.store.numbered_files import NumberedFiles, Unconfirmed


def _text(fields: dict[str, Any]) -> bytes:
    return msgspec.json.encode(fields, order="sorted") + b"\n"


def _hash(fields: dict[str, Any]) -> str:
    return hashlib.sha256(_text(fields | {"hash": ""})).hexdigest()


class Ledger:
    """Reads, appends, verifies and trims the commits of one run directory."""

    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self._files = NumberedFiles(disk, "ledger")

    def read(self, number: int) -> Commit:
        name = self._files.name(number)
        try:
            data = read(self.disk, name)
            fields = msgspec.json.decode(data, type=dict[str, Any])
            if fields.get("hash") != _hash(fields) or data != _text(fields):
                raise damaged(self.disk, name, "does not match its own hash")
            check_format(self.disk, name, fields["format"])
            commit = msgspec.json.decode(data, type=Commit)
        except FileNotFoundError:
            raise damaged(self.disk, name, "is missing", Missing) from None
        except (msgspec.DecodeError, UnicodeDecodeError, KeyError, RecursionError):
            raise damaged(self.disk, name, "is cut or altered") from None
        if commit.number != number:
            raise damaged(self.disk, name, f"holds commit {commit.number}")
        return commit

    def head(self) -> Commit | None:
        return self.at_head(lambda head: head)

    def at_head[T](self, use: Callable[[Commit], T]) -> T | None:
        """Apply `use` to the newest commit; to a newer one if a live job deletes what it needs."""
        number = self._files.highest()
        while number:
            try:
                return use(self.read(number))
            except Missing:
                tried, number = number, self._files.highest()
                if number == tried:
                    raise
        return None

    def name(self, number: int) -> str:
        return self._files.name(number)

    def origin(self, owner: int) -> RunIdentity:
        origin = self.read(owner).origin
        assert origin is not None
        return origin

    def append(self, commit: Commit) -> Commit | None:
        """The commit with its hash, or None if another took its number."""
        # The directory may have been removed, and another run have come as far in its place.
        with suppress(Missing):
            if commit.previous and self.read(commit.number - 1).hash != commit.previous:
                return None
        fields = msgspec.json.decode(msgspec.json.encode(commit))
        fields["hash"] = _hash(fields)
        # If it was trimmed or purged, a later incarnation has come, and nobody acts on this one.
        with suppress(Unconfirmed):
            if self._files.append(commit.number, _text(fields), commit.writer):
                return msgspec.structs.replace(commit, hash=fields["hash"])
        return None

    def check_fence(self, job: str) -> Commit:
        """The head, unless a newer job has taken the run over."""
        head = self.head()
        if head is None:
            raise FileNotFoundError(2, "its ledger is gone")
        if head.job != job:
            raise TakenOver(
                f"A newer job has taken {self.disk.label} over, at commit {head.refence}. "
                "This one stops, and has harmed nothing."
            )
        return head

    def verify(self, head: Commit) -> int:
        """Check every link that is kept, and return how many commits that is."""
        checked = {head.number, self.read(head.owner or head.refence).number}
        commit: Commit | None = head
        while commit and commit.number > head.floor:
            if commit := self._linked(head, commit.number - 1, commit.previous):
                checked.add(commit.number)
        return len(checked | {refence.number for refence in self.refences(head)})

    def _linked(self, head: Commit, number: int, expected_hash: str) -> Commit | None:
        """None if the commit is gone, and is older than any that the head needs."""
        try:
            commit = self.read(number)
        except Missing:
            if number < (head.owner or head.refence):
                return None
            raise
        if commit.hash != expected_hash:
            name = self._files.name(number)
            raise damaged(self.disk, name, "is not the commit that its successor names")
        return commit

    def refences(self, head: Commit) -> list[Commit]:
        """Newest first, as far back as no purge has taken them."""
        found = [head] if head.is_refence else []
        link = head.previous_refence
        while link and (refence := self._linked(head, *link)):
            found.append(refence)
            link = refence.previous_refence
        return found

    def trim(self, head: Commit, refences: set[int]) -> None:
        numbers, kept = self._files.numbers(), {*refences, head.owner}
        self._files.trim(each for each in numbers if each < head.floor and each not in kept)
