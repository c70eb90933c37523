"""What the contenders of a work have to agree on, beyond its size."""

KEYS = 1000
TURN = 10_000  # messages that a rank of a peer makes before it sends them as batches
CHUNK = 100_000  # items in one task of a peer: enough to hide what a task costs
PIECE = 1 << 16  # keys in an array
BUSY_FLOWS = 64
ACTIVE_FLOWS = 1000
COMMITS, HOLDERS, PARTS = 10, 50, 1000  # of the large values
# One message's arithmetic, for about 10 µs of CPython.
MULTIPLICATIONS, FACTOR, MODULUS = 150, 48_271, 1_000_000_007


def active_keys(flows: int) -> range:
    """Keys from all over the table. The stride is odd, so that both ranks get half of them."""
    stride = (flows // ACTIVE_FLOWS - 1) | 1
    return range(0, ACTIVE_FLOWS * stride, stride)
