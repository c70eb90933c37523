"""A digest of an encoded value that is blind to sharing, and to the order of sets and dicts."""

from collections import Counter, defaultdict
from hashlib import sha256
from typing import Any

from smpdc_mpi.flows.values.kinds import AGAIN, BULK, FRAME_HEAD, FRAMED, SHARED
from smpdc_mpi.flows.values.rows import pack, unpack
from smpdc_mpi.flows.values.standard import KINDS

_SETS = {KINDS[set].tag, KINDS[frozenset].tag}
_DICTS = {KINDS[dict].tag, KINDS[Counter].tag, KINDS[defaultdict].tag}
_LARGE_BYTES = 1024


def digest(data: bytes) -> bytes:
    """The same for values of the same types and content. Nothing is imported or unpickled."""
    view, start, end = memoryview(data), 0, len(data)
    if data[0] == FRAMED:
        start = FRAME_HEAD.size
        end = start + FRAME_HEAD.unpack_from(view)[1]
    return sha256(_summary(unpack(view[start:end]), {}, view[end:])).digest()


def _summary(node: Any, shared: dict[int, bytes], bulk: memoryview) -> bytes:
    """One MessagePack node that stands for `node`, so summaries can be joined without marks."""
    if type(node) is bytes and len(node) > _LARGE_BYTES:
        return pack([BULK, sha256(node).digest()])
    if type(node) is not list:
        return pack(node)
    tag, *parts = node
    number = None
    if tag == SHARED:
        number, tag, *parts = parts
    tag = abs(tag)
    if tag == AGAIN:
        return shared[parts[0]]
    if tag == BULK:
        offset, size_bytes = parts
        return pack([BULK, sha256(bulk[offset : offset + size_bytes]).digest()])
    summaries = [_summary(part, shared, bulk) for part in parts]
    if tag in _SETS:
        summaries.sort()
    elif tag in _DICTS:
        count, factory = divmod(len(parts), 2)
        keys, values = summaries[factory : factory + count], summaries[factory + count :]
        summaries[factory:] = sorted(map(bytes.__add__, keys, values))
    summary = pack([tag, sha256(b"".join(summaries)).digest()])
    if number is not None:
        shared[number] = summary
    return summary
