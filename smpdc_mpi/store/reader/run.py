"""`smp.Run`: a read-only view of one commit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, overload

from smpdc_mpi.core.counts import Counters, Gauges
from smpdc_mpi.core.groups import Groups
from smpdc_mpi.core.records import ClassSchema, Commit, RunIdentity
from smpdc_mpi.flows import values
from smpdc_mpi.flows.context import Arguments, SendContext, current
from smpdc_mpi.flows.errors import Refused, Unreadable
from smpdc_mpi.flows.flow import Flow
from smpdc_mpi.flows.keys import Address, address_of, key_of, plain_key, slot_of
from smpdc_mpi.flows.rows import each
from smpdc_mpi.flows.spec import BUILT_IN
from smpdc_mpi.flows.state import HEAD, Layout, cells_of, default_of
from smpdc_mpi.flows.values import DecodeMode
from smpdc_mpi.store import heartbeats, logs
from smpdc_mpi.store.disk import Disk
from smpdc_mpi.store.errors import Missing, damaged
from smpdc_mpi.store.head_reader import HeadReader
from smpdc_mpi.store.ledger import Ledger
from smpdc_mpi.store.pack_reader import PackReader
from smpdc_mpi.store.reader.contract import Contract, contract_of
from smpdc_mpi.store.snapshot import Snapshot
from smpdc_mpi.store.trace import Event, trace_of

if TYPE_CHECKING:
    from smpdc_mpi.columns.declaration import Columns
    from smpdc_mpi.store.reader.columns import Arrays

_PINNED_PACKS = 400
_CACHED_ROWS = 1 << 20


@dataclass(frozen=True)
class Job:
    """The newest job's own counts."""

    ranks: int
    masters: list[int]
    work: dict[int, Counters]
    """What each master's group has committed."""
    recovered: Gauges
    """What was waiting when the job took the run over."""
    acks: list[int]
    """The ranks, masters aside, that confirmed the shutdown."""


def no_run(disk: Disk) -> Exception:
    # In this order: a job that starts just now makes its first commit, and only then packs.
    if any(name.isdecimal() for name in disk.names("objects")) and not Ledger(disk).head():
        return damaged(disk, "ledger", "is missing or empty, though the run had packs", Missing)
    return Refused(f"{disk.label} holds no run. Give the directory that `run` named as it began.")


def pinned(disk: Disk, commit: Commit) -> Snapshot:
    """A snapshot whose packs stay readable while a live job deletes them."""
    snapshot = Snapshot(disk, commit, PackReader(disk, _PINNED_PACKS))
    snapshot.pack_reader.pin()
    return snapshot


def pinned_head(disk: Disk) -> tuple[Snapshot, RunIdentity]:
    ledger = Ledger(disk)
    opened = ledger.at_head(lambda it: (pinned(disk, it), ledger.origin(it.owner or it.refence)))
    if opened is None:
        raise no_run(disk)
    with suppress(OSError):  # Show no commit that is not durable: its writer may not have synced.
        disk.sync("ledger")
    return opened


class Run(HeadReader):
    """A read-only view of a run at one commit, which `smp.open` returns and `finish` gets.

    It stays the same while the job goes on. Open the run again to see a later commit.
    """

    def __init__(self, disk: Disk, mode: DecodeMode = DecodeMode.LOADED) -> None:
        self._disk = disk
        self._mode = mode
        self._snapshot, self._origin = pinned_head(disk)

    def _open_head(self) -> Snapshot:
        """For when a pack could not be kept open, as on NFS."""
        snapshot, origin = pinned_head(self._disk)
        if origin.run != self._origin.run:
            raise Refused(
                f"{self._disk.label} was started afresh while it was being read. Open it again."
            ) from None
        self._origin = origin
        return snapshot

    @property
    def args(self) -> Any:
        """The arguments of `start` or `main`, as attributes."""
        stored = self._origin.arguments
        return Arguments(**{name: values.decode(stored[name], self._mode) for name in stored})

    @property
    def job(self) -> Job:
        """The newest job's counts, such as its number of `ranks`."""
        commit = self._snapshot.commit
        masters = Groups(commit.ranks, commit.masters).masters
        heartbeat = heartbeats.heartbeat_of(self._disk, commit.job)
        acks = [rank for rank in (heartbeat.acks if heartbeat else ()) if rank not in masters]
        work = dict(zip(masters, commit.groups, strict=True))
        return Job(commit.ranks, masters, work, commit.recovered, acks)

    @overload
    def states[F: Flow](self, cls: type[F]) -> Mapping[Any, F]: ...
    @overload
    def states(self, cls: str) -> Mapping[Any, dict[str, Any]]: ...
    def states(self, cls: type[Flow] | str) -> Mapping[Any, Any]:
        """Return a mapping from key to flow, or to a plain dict if the class is given by name."""
        number, schema = self._class(cls)
        if schema.columns is not None:
            raise TypeError(f"{schema.name} is a class of columns. Read it with run.columns().")
        if isinstance(cls, str):
            slots = None if schema.placed else lambda address: slot_of(address, self._origin.slots)
            return _States(self, number, lambda _, row: plain_fields(schema, row), slots)
        return _States(self, number, _as_flow(cls, schema, self._mode), self._slots_of(cls))

    @overload
    def columns(self, cls: type[Columns] | str, by_slot: Literal[False] = False) -> Arrays: ...
    @overload
    def columns(self, cls: type[Columns] | str, by_slot: Literal[True]) -> Iterator[Arrays]: ...
    def columns(self, cls: type[Columns] | str, by_slot: bool = False) -> Arrays | Iterator[Arrays]:
        """Return a class of columns as a dict of arrays, `key` and each field, sorted by key.

        With `by_slot`, it gives such a dict for each of the slots in turn, which needs far less
        memory.
        """
        from smpdc_mpi.store.reader.columns import StoredColumns

        number, schema = self._class(cls)
        if schema.columns is None:
            raise TypeError(f"{schema.name} is no class of columns. Read it with run.states().")
        newer = {} if isinstance(cls, str) else cls._spec.defaults

        def read(snapshot: Snapshot) -> Arrays | Iterator[Arrays]:
            stored = StoredColumns(snapshot, self._origin, number, newer)
            return self._in_one_commit(stored.by_slot(), snapshot) if by_slot else stored.whole()

        return self._retrying(read)

    def _in_one_commit[T](self, parts: Iterator[T], snapshot: Snapshot) -> Iterator[T]:
        try:
            yield from parts
        except Missing as loss:
            self._catch_up(loss, snapshot)
            raise self._moved_on() from None

    def _moved_on(self) -> Refused:
        return Refused(
            f"{self._disk.label} moved on while its states were being read. "
            "Open it again, or read it once the job has stopped."
        )

    def _slots_of(self, cls: type[Flow]) -> Callable[[Address], int]:
        """The class's function from address to slot, in a context where smp.args() works."""
        context = SendContext(self.args) if cls._spec.place else current.context

        def slot_of(address: Address) -> int:
            outer, current.context = current.context, context
            try:
                return cls._spec.senders.slot_of(address, self._origin.slots)
            finally:
                current.context = outer

        return slot_of

    def _class(self, cls: type[Flow] | str) -> tuple[int, ClassSchema]:
        name = cls if isinstance(cls, str) else cls._spec.name
        schemas = self._origin.schema.classes
        for number, schema in enumerate(schemas):
            if schema.name == name:
                return number, schema
        known = ", ".join(each.name for each in schemas if not each.name.startswith(BUILT_IN))
        raise KeyError(f"{self._disk.label} has no flow class {name}. It has: {known}.")

    def contract(self, cls: type[Flow] | str, key: Any = None) -> Contract:
        """Describe one flow: its identity, state, rights and where it runs."""
        address = address_of(plain_key(key))
        slot = None if isinstance(cls, str) else self._slots_of(cls)(address)
        number, _ = self._class(cls)
        return self._retrying(lambda it: contract_of(it, self._origin, number, address, slot))

    def trace(self) -> list[Event]:
        """Return the events that the run has kept, such as commits and moves, oldest first."""
        return self._retrying(lambda it: trace_of(it, self._origin.first_incarnation))

    def results(self) -> Iterator[Any]:
        """Iterate over the emitted records, with each sender's in order."""
        for _, data in self._frames(logs.RESULTS):
            yield from records_in(data, self._mode)


def records_in(frame: bytes, mode: DecodeMode) -> Iterator[Any]:
    """The results in one frame of their log."""
    for _, is_encoded, record in each(values.unpack_rows(frame)):
        yield values.decode(record, mode) if is_encoded else record


type _Reader = Callable[[Address, Any], Any]


def plain_fields(schema: ClassSchema, row: Any) -> dict[str, Any]:
    """A state row as a dict of fields, which needs no program."""
    cells = cells_of(row, schema.defaults, DecodeMode.PLAIN)[len(HEAD) :]
    return dict(zip(schema.fields, cells, strict=True))


def _as_flow(cls: type[Flow], schema: ClassSchema, mode: DecodeMode) -> _Reader:
    spec = cls._spec
    if lost := [field for field in schema.fields if field not in spec.defaults]:
        raise Unreadable(
            f"The run stores {spec.name}.{lost[0]}, which the class does not have. "
            f"Read it with run.states({spec.name!r})."
        )
    build = Layout(spec, schema.fields).maker.build
    newer = [field for field in spec.defaults if field not in schema.fields]
    if mode is not DecodeMode.JOB:
        mode = DecodeMode.FLOW

    def read(address: Address, row: Any) -> Flow:
        flow: Flow = build(key_of(address), cells_of(row, schema.defaults, mode))
        for field in newer:
            setattr(flow, field, default_of(spec, field))
        return flow

    return read


class _States(Mapping[Any, Any]):
    """A class's flows by key. It reads a slot at a time, and keeps the rows of the last few."""

    def __init__(
        self, run: Run, cls: int, read: _Reader, slot_of: Callable[[Address], int] | None
    ) -> None:
        self._run = run
        self._cls = cls
        self._read = read
        self._slot_of = slot_of
        self._snapshot = run._snapshot
        self._cache: dict[int, dict[Address, Any]] = {}
        self._cached_rows = 0
        self._latest: dict[Address, Any] = {}
        self._length: int | None = None

    def _retrying[T](self, read: Callable[[Snapshot], T]) -> T:
        while True:
            try:
                return read(self._snapshot)
            except Missing as loss:
                self._run._catch_up(loss, self._snapshot)
                if self._cache:  # Going on would mix two commits.
                    raise self._run._moved_on() from None
                self._snapshot = self._run._snapshot

    def _rows(self, slot: int) -> dict[Address, Any]:
        if slot not in self._cache:
            rows = self._retrying(lambda snapshot: snapshot.rows(self._cls, slot))
            blocks = self._snapshot.blocks(self._cls).get(slot, ())
            weight = max(len(rows), sum(block.content_bytes for block in blocks) // 64)
            if self._cached_rows + weight > _CACHED_ROWS:
                self._cache, self._cached_rows = {}, 0
            self._cache[slot] = rows
            self._cached_rows += weight
        return self._cache[slot]

    def _slots(self) -> Iterator[dict[Address, Any]]:
        for slot in self._retrying(lambda snapshot: snapshot.blocks(self._cls)):
            self._latest = self._rows(slot)
            yield self._latest

    def __getitem__(self, key: Any) -> Any:
        try:
            address = address_of(plain_key(key))
        except TypeError:
            raise KeyError(key) from None
        if address in self._latest:
            return self._read(address, self._latest[address])
        for rows in [self._rows(self._slot_of(address))] if self._slot_of else self._slots():
            if address in rows:
                return self._read(address, rows[address])
        raise KeyError(key)

    def __iter__(self) -> Iterator[Any]:
        return (key_of(address) for rows in self._slots() for address in rows)

    def __len__(self) -> int:
        if self._length is None:
            self._length = sum(map(len, self._slots()))
        return self._length
