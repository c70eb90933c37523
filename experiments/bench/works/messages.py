"""Small messages, for their rate and their latency."""

from experiments.bench import answers
from experiments.bench.launchers import networked_peer, product
from experiments.bench.model import Contender, Ratio, Work
from experiments.bench.works.contenders import BATCHED, PRODUCT, Sizer, beside, mpi_peer

TWIN = "smpdc, Python twin"


def works(size: Sizer) -> list[Work]:
    messages, single = size(7_000_000, 5000), "Charm4py, one at a time"
    batched = [
        Contender("Charm4py in batches", networked_peer("charm4py", "keyed_count"), 15_000_000),
        Contender("Ray in batches", networked_peer("ray", "keyed_count"), 10_000_000),
        Contender("Dask in batches", networked_peer("dask", "keyed_count"), 10_000_000),
    ]
    keyed_count = Work(
        "keyed-count",
        "Single sends, 1,000 flows",
        "messages",
        answers.keyed_count,
        [
            Contender(PRODUCT, product("keyed_count"), messages),
            Contender(TWIN, product("keyed_count", twin=True), messages),
            Contender(BATCHED, mpi_peer("mpi_batched", "keyed_count"), size(15_000_000, 5000)),
            *batched,
            Contender(single, networked_peer("charm4py", "single_sends"), 350_000),
        ],
        [
            Ratio(PRODUCT, BATCHED, 1.25),
            *beside(*(each.name for each in batched)),
            Ratio(PRODUCT, single, 10),
            Ratio(TWIN, PRODUCT, title="Single sends without the compiled core, against with it"),
        ],
    )
    buffers, objects, charm = "mpi4py with buffers", "mpi4py with objects", "Charm4py"
    ping_pong = Work(
        "ping-pong",
        "Ping-pong between ranks",
        "round trips",
        lambda trips: trips,
        [
            Contender(PRODUCT, product("ping_pong"), size(120_000, 100)),
            Contender(buffers, mpi_peer("mpi_send", "buffers"), size(800_000, 100)),
            Contender(objects, mpi_peer("mpi_send", "objects"), size(400_000, 100)),
            Contender(charm, networked_peer("charm4py", "ping_pong"), 60_000),
        ],
        [Ratio(PRODUCT, buffers), Ratio(PRODUCT, objects, 0.6), Ratio(PRODUCT, charm, 1.5)],
    )
    return [keyed_count, ping_pong]
