"""Which arguments of an effect count as the same."""

from collections import Counter, OrderedDict, defaultdict
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from smpdc_mpi.flows.values import encode
from smpdc_mpi.flows.values.digest import digest

SHARED = [1, 2]
LARGE = np.arange(100_000)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({0, 8}, {8, 0}),
        ({"a": 1, "b": {2: 3, 4: 5}}, {"b": {4: 5, 2: 3}, "a": 1}),
        ({frozenset([0, 8]): 1, (): 2}, {(): 2, frozenset([8, 0]): 1}),
        (Counter("ab"), Counter("ba")),
        (defaultdict(int, a=1, b=2), defaultdict(int, b=2, a=1)),
        ([SHARED, SHARED], [[1, 2], [1, 2]]),
        ({"a": SHARED, "b": SHARED}, {"b": SHARED, "a": SHARED}),
        ({"a": LARGE, "b": -LARGE}, {"b": -LARGE, "a": LARGE}),
    ],
)
def test_order_and_sharing_do_not_count(one, other):
    assert encode((one,)) != encode((other,))
    assert digest(encode((one,))) == digest(encode((other,)))


def test_types_and_content_do():
    different = [
        *(None, float("nan"), 1, 1.0, True, "1", Decimal(1), Path("1"), b"a", "YQ==", 2**70),
        *([1, 2], [2, 1], (1, 2), {1, 2}, {1: 2}, {2: 1}, {"1": 2}, [[1], 2], [[1, 2]]),
        *({1: 2, 3: 4}, {1: 4, 3: 2}, OrderedDict(a=1, b=2), OrderedDict(b=2, a=1)),
        *(LARGE, LARGE + 1, LARGE.astype(float), LARGE.reshape(2, -1), bytes(5000), bytes(5001)),
    ]
    assert len({digest(encode((value,))) for value in different}) == len(different)
