"""A NumPy dtype as the text that a run stores: that of an `.npy` file's header."""

from ast import literal_eval
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr


def to_text(dtype: np.dtype[Any]) -> str:
    return repr(dtype_to_descr(dtype))


def from_text(text: str) -> np.dtype[Any]:
    return descr_to_dtype(literal_eval(text))
