import cast_of_columns
import cast_of_flows
import pytest
from stage import Stage


def _staged(program, request, record_property):
    """`experiments.v0` collects the seed, trace, steps and notes of each test that has a stage."""
    stage = Stage(sum(request.node.name.encode()), program)
    yield stage
    stage.close()
    record_property("stage", stage.summary())


@pytest.fixture
def stage(request, record_property):
    yield from _staged(cast_of_flows, request, record_property)


@pytest.fixture
def columns(request, record_property):
    yield from _staged(cast_of_columns, request, record_property)
