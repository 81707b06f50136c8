import matplotlib
import pytest
from hypothesis import settings

import jointmix as jm
from tests.support import pbc_fit

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=20)
settings.load_profile("seeded")


@pytest.fixture
def pbc():
    return jm.datasets.load("pbc")


@pytest.fixture(scope="session")
def plain():
    return pbc_fit()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")
