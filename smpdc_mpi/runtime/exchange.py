"""Batches to and from the other ranks, and the credit that paces everybody's sources."""

from smpdc_mpi.core import messages
from smpdc_mpi.core.channels import Channels
from smpdc_mpi.core.messages import Ack, Batch, Credit
from smpdc_mpi.runtime.backlog import Backlog
from smpdc_mpi.runtime.depot import Depot, Parcel
from smpdc_mpi.runtime.link import Link

# Larger rows travel beside their frame, and are not copied into it.
_INLINE_BYTES = 1 << 16


class Exchange:
    def __init__(self, link: Link, depot: Depot, queue: Backlog, window: int) -> None:
        self.channels = Channels[Parcel](window)
        self._link = link
        self._depot = depot
        self._queue = queue
        self._send = link.post.network.send
        self._withholding: set[int] = set()

    def transmit(self) -> None:
        incarnation, epoch = self._link.incarnation, self._link.epochs.current
        for peer, number, acknowledged, parcel in self.channels.departures():
            data = parcel.data or self._depot.data(parcel)
            assert type(data) is bytes
            inline = len(data) <= _INLINE_BYTES
            batch = Batch(
                number,
                acknowledged,
                parcel.count,
                data if inline else b"",
                incarnation=incarnation,
                epoch=epoch,
            )
            self._send(peer, messages.encode(batch), None if inline else data)

    def on_batch(self, peer: int, batch: Batch, payload: bytes | memoryview | None) -> None:
        if self.channels.take(peer, batch.number, batch.count):
            self._queue.append(self._depot.of_data(payload or batch.data, batch.count))
        self.on_ack(peer, batch)

    def on_ack(self, peer: int, ack: Ack | Batch) -> None:
        for parcel in self.channels.acknowledge(peer, ack.acknowledged):
            self._depot.release(parcel)

    def acknowledge(self) -> None:
        for peer, number in self.channels.acknowledgements():
            self._link.send(peer, Ack(number))

    def on_credit(self, peer: int, credit: Credit) -> None:
        (self._withholding.discard if credit.granted else self._withholding.add)(peer)

    def feel(self, pressure: float) -> None:
        """`pressure` is this rank's runnable backlog, as a share of what it wants at most."""
        rank = self._link.rank
        withholding = rank in self._withholding
        if pressure < 0.5 if withholding else pressure >= 1:
            credit = Credit(granted=withholding)
            self.on_credit(rank, credit)
            self._link.send_to_others(credit)

    @property
    def has_credit(self) -> bool:
        return not (self._withholding or self.channels.congested)
