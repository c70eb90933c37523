import json
from collections import Counter, deque
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import IntFlag
from fractions import Fraction
from math import inf, nan
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from smpdc_mpi.flows.values import to_json

Access = IntFlag("Access", "READ WRITE")


class Span(NamedTuple):
    start: int


@dataclass
class Box:
    item: object


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ((None, True, 2**70, "é"), [None, True, 2**70, "é"]),
        (deque([nan, inf, -inf, 0.5]), [None, "Infinity", "-Infinity", 0.5]),
        ([b"\xff", bytearray(b"a")], ["/w==", "YQ=="]),
        ([10**5000], ["1" + "0" * 5000]),
        (Box(Span(1)), {"item": {"start": 1}}),
        (Access(3), "READ|WRITE"),
        ({10, 9, "b", "a", (1,), None}, [9, 10, "a", "b", [1], None]),
        (Counter({1: 2, (1, "a"): 3, None: 4}), {"1": 2, '[1, "a"]': 3, "null": 4}),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        ([Decimal("0.10"), Fraction(1, 3), Path("a/b")], ["0.10", "1/3", "a/b"]),
        (datetime(2020, 1, 2, tzinfo=UTC), "2020-01-02T00:00:00+00:00"),
        (timedelta(minutes=1), 60.0),
        (range(10**12), {"start": 0, "stop": 10**12, "step": 1}),
        (np.array([1j], np.complex64), [{"real": 0.0, "imag": 1.0}]),
        (np.array([[1, nan], [inf, 2]]), [[1.0, None], ["Infinity", 2.0]]),
        ([np.array(1), np.float32(0.5), np.True_, np.str_("a")], [1, 0.5, True, "a"]),
        (np.array([(1, b"a")], [("n", "i4"), ("s", "S1")]), [{"n": 1, "s": "YQ=="}]),
        (np.array(["2020-01-02", "NaT"], "M8[D]"), ["2020-01-02", None]),
        ([np.timedelta64(1500, "ms"), np.timedelta64(2, "M")], [1.5, "2 months"]),
    ],
)
def test_a_value_becomes_strict_json(value, expected):
    assert json.dumps(to_json(value), allow_nan=False) == json.dumps(expected)


def test_a_generator_shows_its_state():
    rng = np.random.default_rng(0)
    assert to_json(rng) == rng.bit_generator.state
