import pytest
from faults import scenarios as known
from faults.bench import Bench


@pytest.fixture(scope="module")
def bench():
    with Bench() as made:
        yield made


@pytest.fixture(scope="module")
def scenarios():
    return known.scenarios()
