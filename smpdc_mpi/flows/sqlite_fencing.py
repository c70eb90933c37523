"""`smp.once` and `smp.fence`: fencing and deduplication of effects in a SQLite database.

The token, the action and its result are written in one transaction, so a kill leaves all of them
or none. They live in the tables `smpdc_fences` and `smpdc_effects`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from smpdc_mpi.flows.keys import Key, address_of, plain_key
from smpdc_mpi.flows.values import decode, encode

if TYPE_CHECKING:
    from sqlite3 import Connection

_TABLES = (
    "CREATE TABLE IF NOT EXISTS smpdc_fences (run TEXT PRIMARY KEY, token INTEGER NOT NULL)",
    "CREATE TABLE IF NOT EXISTS smpdc_effects "
    "(run TEXT, key BLOB, result BLOB NOT NULL, PRIMARY KEY (run, key))",
)


@dataclass(frozen=True)
class Ticket:
    """The first argument of an effect, by which a database recognises repeats and old jobs."""

    run: str
    """A random name, which is new with each fresh run."""
    key: Key
    """The effect's key."""
    token: int
    """A number that rises with every job that takes the run over."""


class Fenced(Exception):
    """The error for a ticket whose job has been replaced by a newer one.

    It parks the effect, and never goes to `failed`.
    """


def fence(connection: Connection, ticket: Ticket) -> None:
    """Record the ticket's token in a SQLite database, so that older jobs are refused."""
    with _transaction(connection):
        _install(connection, ticket)


def once[T](connection: Connection, ticket: Ticket, apply: Callable[[Connection], T]) -> T:
    """Call `apply(connection)` on a SQLite database once for this effect, and return that result.

    Raises `Fenced` for a token lower than the run's highest. `apply` must return a value, and must
    neither commit nor roll back. The connection's authorizer, if any, is removed.

    It keeps its records in the tables `smpdc_effects` and `smpdc_fences`, never deletes them, and
    needs a filesystem on which SQLite's locks work.
    """
    effect = ticket.run, encode(address_of(plain_key(ticket.key)))
    with _transaction(connection):
        _install(connection, ticket)
        done = _row(
            connection, "SELECT result FROM smpdc_effects WHERE run = ? AND key = ?", effect
        )
        if done:
            return cast(T, decode(done[0]))
        with _held_open(connection):
            result = apply(connection)
        connection.execute("INSERT INTO smpdc_effects VALUES (?, ?, ?)", (*effect, encode(result)))
        return result


def _install(connection: Connection, ticket: Ticket) -> None:
    for table in _TABLES:
        connection.execute(table)
    highest = _row(connection, "SELECT token FROM smpdc_fences WHERE run = ?", (ticket.run,))
    if highest and ticket.token < highest[0]:
        raise Fenced(
            f"The effect {ticket.key!r} has token {ticket.token}, but the resource has seen "
            f"{highest[0]}: a newer job has taken the run over, and will do what is left."
        )
    if not highest or ticket.token > highest[0]:
        connection.execute("REPLACE INTO smpdc_fences VALUES (?, ?)", (ticket.run, ticket.token))


def _row(connection: Connection, query: str, values: tuple[object, ...]) -> Any:
    with closing(connection.cursor()) as cursor:
        cursor.row_factory = None
        return cursor.execute(query, values).fetchone()


@contextmanager
def _transaction(connection: Connection) -> Iterator[None]:
    import sqlite3

    # With autocommit=False a transaction is always open, if only an empty one.
    always_open = connection.autocommit is False
    if _has_unsaved_writes(connection) if always_open else connection.in_transaction:
        raise RuntimeError(
            "The connection has an open transaction, but smp.once and smp.fence need one of their "
            "own. Call connection.commit() first, or move those writes into `apply`."
        )
    if always_open:
        connection.autocommit = sqlite3.LEGACY_TRANSACTION_CONTROL
    try:
        if always_open:
            connection.commit()
        # IMMEDIATE takes the write lock before the token is read, so other processes wait.
        connection.execute("BEGIN IMMEDIATE")
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")
        if always_open:
            connection.autocommit = False


def _has_unsaved_writes(connection: Connection) -> bool:
    """Python has no call for this, but a backup reports "busy" while its source is writing."""
    import sqlite3

    def stop(status: int, remaining: int, total: int) -> None:
        raise StopIteration(status)

    try:
        with closing(sqlite3.connect(":memory:")) as scratch:
            connection.backup(scratch, pages=1, progress=stop)
    except StopIteration as first_step:
        return first_step.value in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
    return False


@contextmanager
def _held_open(connection: Connection) -> Iterator[None]:
    """Deny COMMIT and ROLLBACK: noticed afterwards, a commit would be too late to undo."""
    import sqlite3

    denied = False

    def authorize(action: int, *details: str | None) -> int:
        nonlocal denied
        denied |= action == sqlite3.SQLITE_TRANSACTION or not connection.in_transaction
        return sqlite3.SQLITE_DENY if denied else sqlite3.SQLITE_OK

    connection.set_authorizer(authorize)
    try:
        yield
    except sqlite3.DatabaseError:
        if not denied:
            raise
    finally:
        connection.set_authorizer(None)
    if denied or not connection.in_transaction:
        raise RuntimeError(
            "`apply` tried to begin or end a transaction, but smp.once must commit its writes "
            "together with the result. Remove commit(), rollback(), executescript() and "
            "`with connection:` from it; to undo its writes, raise an exception."
        )
