"""From a value to bytes."""

import io
from typing import Any

from msgspec import EncodeError

from smpdc_mpi.flows.errors import BadValue
from smpdc_mpi.flows.values.kinds import (
    AGAIN,
    BULK,
    FRAME_HEAD,
    FRAMED,
    MAX_DEPTH,
    MAX_VALUE_BYTES,
    SHARED,
    TUPLE,
    USE_PICKLE,
    Bulk,
)
from smpdc_mpi.flows.values.registry import KINDS, QUICK_NODES, kind_of
from smpdc_mpi.flows.values.rows import LEAVES, pack

# Up to this many parts, a plain loop beats setting up a scan in C.
_FEW = 12
_FLAT_TUPLE = (-TUPLE,)
_SIZED = frozenset({str, bytes})
_SHOWN_PLACES = 12


def encode(value: Any) -> bytes:
    """The bytes from which `decode` gives the same value. Raises BadValue if there are none."""
    cls = type(value)
    try:
        if cls is tuple and len(value) <= _FEW:
            for item in value:
                if type(item) not in LEAVES:
                    data = _encode_arguments(value)
                    break
            else:
                data = pack(_FLAT_TUPLE + value)
        else:
            data = pack(value) if cls in LEAVES else _Writer().write(value)
    except EncodeError:
        raise _too_large() from None
    if len(data) > MAX_VALUE_BYTES:
        raise _too_large()
    return data


def _encode_arguments(arguments: tuple[Any, ...]) -> bytes:
    """A short cut to the writer's bytes for the usual message: scalars and small arrays."""
    node: list[Any] = [TUPLE]
    met: tuple[int, ...] = ()
    for item in arguments:
        cls = type(item)
        if cls in LEAVES:
            node.append(item)
        elif cls in QUICK_NODES and id(item) not in met and (quick := QUICK_NODES[cls](item)):
            node.append(quick)
            met += (id(item),)
        else:
            return _Writer().write(arguments)
    return pack(node)


def _too_large() -> BadValue:
    return BadValue(
        f"The value takes more than {MAX_VALUE_BYTES:,} bytes. "
        "Split it over several flows or messages, or keep it in a file."
    )


class _Writer:
    """Turns one value into a tree of nodes."""

    __slots__ = ("bulk", "bulk_bytes", "least_bytes", "places", "seen", "shared")

    def __init__(self) -> None:
        # Each object is held beside its node, so that a temporary one's id is not used again.
        self.seen: dict[int, tuple[list[Any], object]] = {}
        self.shared = 0
        self.bulk: list[Bulk] = []
        self.bulk_bytes = 0
        # Counted on the way, to refuse a huge value before any memory is spent on it.
        self.least_bytes = 0
        self.places: list[str] = []

    def write(self, value: Any) -> bytes:
        try:
            tree = self._node(value, 1)
        except BadValue as error:
            if not self.places:
                raise
            where = "".join(self.places[::-1][:_SHOWN_PLACES])
            more = "..." if len(self.places) > _SHOWN_PLACES else ""
            raise BadValue(f"At {where}{more}: {error}") from None
        if self.least_bytes + self.bulk_bytes > MAX_VALUE_BYTES:
            raise _too_large()
        return self._frame(pack(tree)) if self.bulk else pack(tree)

    def _node(self, value: Any, depth: int) -> list[Any]:
        if depth > MAX_DEPTH:
            raise BadValue(
                f"The value is nested more than {MAX_DEPTH} deep. "
                "Flatten it, for example into a list whose items refer to each other by index."
            )
        identity = id(value)
        if identity in self.seen:
            return self._again(value)
        kind = KINDS.get(type(value)) or kind_of(value)
        parts = kind.split(value)
        # The tag is set last: a node without one is still being written.
        node: list[Any] = [None, *parts]
        self.seen[identity] = node, value
        tag = -kind.tag

        if len(parts) > _FEW and (types := set(map(type, parts))) <= LEAVES:
            if not types.isdisjoint(_SIZED):
                self.least_bytes += sum([len(part) for part in parts if type(part) in _SIZED])
            node[0] = tag
            return node

        for index, part in enumerate(parts, 1):
            cls = type(part)
            if cls in LEAVES:
                if cls in _SIZED:
                    self.least_bytes += len(part)
                continue
            tag = kind.tag
            try:
                node[index] = self._bulk(part) if cls is Bulk else self._node(part, depth + 1)
            except BadValue:
                self.places.append(kind.place(parts, index - 1))
                raise
        node[0] = tag
        if tag < 0 and not kind.mutable:
            # Small and constant: whether equal ones are one object should not show in the bytes.
            del self.seen[identity]
        return node

    def _again(self, value: Any) -> list[Any]:
        first, _ = self.seen[id(value)]
        if first[0] is None:
            raise BadValue(
                f"A {type(value).__qualname__} contains itself. "
                f"Refer back by a key or an index, {USE_PICKLE}."
            )
        if first[0] != SHARED:
            first[:0] = SHARED, self.shared
            self.shared += 1
        return [-AGAIN, first[1]]

    def _bulk(self, bulk: Bulk) -> list[Any]:
        node = [-BULK, self.bulk_bytes, bulk.size_bytes]
        self.bulk.append(bulk)
        self.bulk_bytes += bulk.size_bytes
        return node

    def _frame(self, tree: bytes) -> bytes:
        offset = FRAME_HEAD.size + len(tree)
        if offset + self.bulk_bytes > MAX_VALUE_BYTES:
            raise _too_large()
        # A BytesIO lends out its bytes object for writing and then gives it away uncopied, so even
        # a strided array is copied only once.
        frame = io.BytesIO(bytes(offset + self.bulk_bytes))
        with frame.getbuffer() as view:
            FRAME_HEAD.pack_into(view, 0, FRAMED, len(tree))
            view[FRAME_HEAD.size : offset] = tree
            for bulk in self.bulk:
                bulk.write(view[offset : offset + bulk.size_bytes])
                offset += bulk.size_bytes
        return frame.getvalue()
