"""When a rank seals, and which messages it may take in.

Every message carries its sender's epoch. A rank seals before it takes in one of a later epoch, so
nothing that was sent or acknowledged after its sender's seal shows in the receiver's: the seals of
an epoch are a consistent cut, and nobody had to stop for it.
"""

from smpdc_mpi.core.records import Epoch


class Epochs:
    def __init__(self) -> None:
        self.current = Epoch(1)
        self.committed = Epoch(0)

    @property
    def may_seal(self) -> bool:
        """Only once the last commit is applied: it may change the leases to write under."""
        return self.committed == self.current - 1

    def advance(self) -> None:
        self.current = Epoch(self.current + 1)
