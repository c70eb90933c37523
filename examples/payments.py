"""Payments into a SQLite database that land once each, however often the job is killed.

    mpirun -np 2 python -m smpdc_mpi run examples/payments.py -- bank.db

A kill between a payment and the next commit can make the effect run again. `smp.once` is the
bank's half of the bargain: it knows the payment by its key, and answers with the first result.
"""

import functools
import sqlite3
from pathlib import Path

import smpdc_mpi as smp

PAYEES = 10


class Payee(smp.Flow[int]):
    confirmations: dict[int, int] = {}
    """For each invoice, the number of its transfer."""

    def bill(self, invoice: int) -> None:
        confirm = functools.partial(self.confirm, invoice)
        smp.effect(pay, self.key, cents_of(invoice), key=invoice, then=confirm, retries=3)

    def confirm(self, invoice: int, transfer: int) -> None:
        self.confirmations[invoice] = transfer


def cents_of(invoice: int) -> int:
    return 100 + invoice


@functools.cache
def bank() -> sqlite3.Connection:
    """One connection for each process."""
    connection = sqlite3.connect(smp.args().database, timeout=60)
    connection.execute(
        "CREATE TABLE IF NOT EXISTS transfers (number INTEGER PRIMARY KEY, run, payee, cents)"
    )
    return connection


def pay(ticket: smp.Ticket, payee: int, cents: int) -> int:
    def transfer(connection: sqlite3.Connection) -> int:
        insert = "INSERT INTO transfers (run, payee, cents) VALUES (?, ?, ?) RETURNING number"
        return int(connection.execute(insert, (ticket.run, payee, cents)).fetchone()[0])

    return smp.once(bank(), ticket, transfer)


def bill(invoice: int) -> None:
    Payee.at(invoice % PAYEES).bill(invoice)


def start(database: Path, *, invoices: int = 1000) -> None:
    smp.feed(range(invoices), bill)


def finish(run: smp.Run) -> None:
    confirmed = sorted(
        (transfer, payee, cents_of(invoice))
        for payee, state in run.states(Payee).items()
        for invoice, transfer in state.confirmations.items()
    )
    # The bank may have served other runs too. This one's are those of any confirmed transfer.
    ours = """
        SELECT number, payee, cents FROM transfers
        WHERE run = (SELECT run FROM transfers WHERE number = ?) ORDER BY number
    """
    made = bank().execute(ours, confirmed[0][:1]).fetchall() if confirmed else []
    print(f"{len(made):,} transfers, {sum(cents for *_, cents in made):,} cents in all.")
    if made != confirmed or len(made) != smp.args().invoices:
        raise SystemExit("WRONG: the bank's transfers are not the confirmed ones.")
    print("Verified: every invoice was paid once.")
