"""The types of a class's columns, as a run stores them and as NumPy does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from smpdc_mpi.columns import dtype_text
from smpdc_mpi.columns.table import Field
from smpdc_mpi.core.records import ClassSchema, ColumnType


def type_of(field: Field) -> ColumnType:
    dtype = field.dtype
    return ColumnType(dtype_text.to_text(dtype.base), dtype.shape, field.default is None)


def dtype_of(stored: ColumnType) -> np.dtype[Any]:
    return np.dtype((dtype_text.from_text(stored.dtype), stored.shape))


def fields_of(schema: ClassSchema) -> Mapping[str, Field]:
    """Their defaults are those for stored flows that are older than the field."""
    assert schema.columns is not None
    return {
        name: Field(dtype_of(stored), None if stored.is_ragged else default)
        for name, stored, default in zip(
            schema.fields, schema.columns, schema.defaults, strict=True
        )
    }
