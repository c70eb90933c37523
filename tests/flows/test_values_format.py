"""The stored format. Runs on disk depend on these bytes: add cases, but change none."""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import IntFlag
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import ModuleType
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from smpdc_mpi.flows.values import Pickled, decode, encode, extend

Bits = IntFlag("Bits", "A B")


class Span(NamedTuple):
    a: int


@dataclass
class Box:
    a: int
    b: Pickled[int]
    c: int = field(init=False, repr=False)

    def __post_init__(self):
        self.d = 3


@dataclass
class Link:
    to: int


extend("golden", Link, lambda link: (link.to,), lambda parts, _: Link(*parts))


@pytest.fixture(autouse=True)
def module_with_a_fixed_name(monkeypatch):
    module = ModuleType("m")
    monkeypatch.setitem(sys.modules, "m", module)
    for cls in (Bits, Span, Box):
        monkeypatch.setattr(cls, "__module__", "m")
        setattr(module, cls.__name__, cls)


GOLDEN = [
    ((None, True, -1, 1.5, "é", b"a"), "97fbc0c3ffcb3ff8000000000000a2c3a9c40161"),
    ([2**64, "\ud800"], "93fac70900010000000000000000c70301eda080"),
    ([[1]] * 2, "9306940100fa0192fe00"),
    (Link(1), "93fca6676f6c64656e01"),
    ([{1}, frozenset({2}), {"a": 1, "b": ()}], "940692f90192f8029509a161a1620191fb"),
    (
        [Counter(a=1), OrderedDict(a=1), defaultdict(int, a=1)],
        "940693f6a1610193f5a1610194f4a3696e74a16101",
    ),
    ([deque([1], 2), bytearray(b"a"), range(3)], "940693f3020192f2c4016194f1000301"),
    (1j, "93f0cb0000000000000000cb3ff0000000000000"),
    ([Decimal("1.0"), Fraction(1, 3), date(1, 2, 3)], "940692efa3312e3093ee010394ed010203"),
    (
        time(1, 2, 3, 4, timezone(timedelta(hours=1), "X"), fold=1),
        "971401020304931794ea00cd0e1000a15801",
    ),
    (datetime(1, 2, 3, tzinfo=ZoneInfo("UTC")), "9a150102030000000092e8a355544300"),
    ([Path("a"), PurePosixPath("b"), PureWindowsPath("c")], "940692e7a16192e6a16292e5a163"),
    ([Bits.A, Bits(7)], "930693e4a66d3a42697473a14195e4a66d3a42697473a141a14204"),
    (Span(1), "94e3a66d3a5370616ea16101"),
    (Box(1, 2), "97e2a56d3a426f78aa61202a62202d63202b6401c40580054b022ec003"),
    ((1, np.array([1, 2], "<i2")), "93050195d0d7a33c6932a143c4040100020002"),
    (np.array([[1, 2], [3, 4]], "u1", order="F"), "96d0d7a37c7531a146c404010302040202"),
    (np.array(["a"], "T"), "952993f7a6636f65726365c3a15492faa16101"),
    (
        np.ones(1, [("a", "u1", (2,))]),
        "95299d09a56e616d6573a7666f726d617473a76f666673657473a67469746c6573a86974656d73697a65a761"
        "6c69676e656492faa16192069305a37c753192fb0292fa0092fac002c2a143c402010101",
    ),
    ((np.int8(1), np.str_("a"), np.bytes_(b"a")), "940593d0d6a37c6931c4010192d0d5a16192d0d4c40161"),
    (
        np.random.Generator(np.random.PCG64(1)),
        "922d932e9909ad6269745f67656e657261746f72a57374617465aa6861735f75696e743332a875696e746567"
        "6572a5504347363495f7a57374617465a3696e63c71100009c5b484bfedb756c2a6e7d6f320fbc7ec7110000"
        "922af2da2645f895a19857b95740937b0000952f0191fb0400",
    ),
]


@pytest.mark.parametrize(("value", "stored"), GOLDEN, ids=range(len(GOLDEN)))
def test_the_stored_format_is_pinned(value, stored):
    assert encode(value).hex() == stored
    back = decode(bytes.fromhex(stored))
    assert type(back) is type(value)
    assert encode(back).hex() == stored


def test_the_frame_round_large_arrays_is_pinned():
    array = np.full(2**15, 7, "u1")
    tree = bytes.fromhex("9529 a37c7531 a143 93fd00cd8000 cd8000")
    stored = b"\xc1\x00\x00\x00\x11" + tree + array.tobytes()
    assert encode(array) == stored
    assert np.array_equal(decode(stored), array)
