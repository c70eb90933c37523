"""Batches to and from the other ranks, and the credit that paces everybody's sources."""

from smpdc_mpi.core import messages
from smpdc_mpi.core.channels import Channels
from smpdc_mpi.core.messages import Ack, Batch, Credit
from smpdc_mpi.runtime.depot import Depot, Parcel
from smpdc_mpi.runtime.link import Link

# Larger rows travel beside their frame, and are not copied into it.
_INLINE_BYTES = 1 << 16


class Exchange:
    def __init__(self, link: Link, depot: Depot, window: int) -> None:
        self.channels = Channels[Parcel](window)
        self._link = link
        self._depot = depot
        self._send = link.post.network.send
        self._withholding: set[int] = set()

    def send(self, peer: int, parcel: Parcel) -> None:
        if leaving := self.channels.add(peer, parcel):
            self._transmit(peer, *leaving, parcel)

    def _transmit(self, peer: int, number: int, acknowledged: int, parcel: Parcel) -> None:
        link, data = self._link, parcel.data or self._depot.data(parcel)
        assert type(data) is bytes
        inline = len(data) <= _INLINE_BYTES
        batch = Batch(number, acknowledged, parcel.count, data if inline else b"")
        batch.incarnation, batch.epoch = link.incarnation, link.epochs.current
        self._send(peer, messages.encode(batch), None if inline else data)

    def on_ack(self, peer: int, ack: Ack | Batch) -> None:
        for parcel in self.channels.acknowledge(peer, ack.acknowledged):
            self._depot.release(parcel)
        if peer in self.channels.congested:
            for departure in self.channels.departures(peer):
                self._transmit(peer, *departure)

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
