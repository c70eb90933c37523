import shutil
import signal
import sqlite3
from contextlib import closing, suppress

from jobs import ROOT, until

INVOICES = 150


def test_every_payment_lands_once_through_a_kill_and_a_takeover(shell):
    program = ROOT / "examples/payments.py"
    line = ("run", program, "--commit-interval", 600, "--", "bank.db", "--invoices", INVOICES)

    def query(text):
        with (
            suppress(sqlite3.OperationalError),
            closing(sqlite3.connect(shell.folder / "bank.db", timeout=0)) as bank,
        ):
            return bank.execute(text).fetchall()
        return []

    def paid():
        return [cents for (cents,) in query("SELECT cents FROM transfers ORDER BY cents")]

    def receipts():
        return list(shell.folder.glob("payments.run/receipts/*"))

    killed = shell.start(*line, np=2)
    until(lambda: receipts() or not killed.running)
    killed.kill()
    # Without its receipts the next job repeats the effects, so only the bank can prevent a double.
    shutil.rmtree(shell.folder / "payments.run/receipts", ignore_errors=True)

    frozen = shell.start(*line)
    until(lambda: receipts() or not frozen.running)
    frozen.signal(signal.SIGSTOP)
    assert "Verified" in shell.smpdc(*line, np=2).out
    frozen.signal(signal.SIGCONT)
    assert frozen.wait().code in (0, 77)  # 0 if it had finished before it was frozen.
    assert paid() == [100 + invoice for invoice in range(INVOICES)]
