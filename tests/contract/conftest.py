import pytest
from stage import Stage


@pytest.fixture
def stage(request, record_property):
    """`python -m experiments.v0` collects the seed, trace and notes of each test that has one."""
    stage = Stage(seed=sum(request.node.name.encode()))
    yield stage
    stage.close()
    record_property("stage", stage.summary())
