import cloudpickle
import matplotlib
import pytest
from hypothesis import settings

import jointmix as jm
from jointmix.estimation.cluster import ClusterPool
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


@pytest.fixture(autouse=True)
def tasks_hold_no_pool(monkeypatch):
    """A task that carried the handles of all the chunks would make time and memory grow as their square."""
    keep = ClusterPool.keep

    def refuse(pool):
        pytest.fail("A task was given something that holds the cluster's pool.")

    def checked(pool, function, *held):
        with monkeypatch.context() as patch:
            patch.setattr(ClusterPool, "__getstate__", refuse)
            cloudpickle.dumps(function)
        return keep(pool, function, *held)

    monkeypatch.setattr(ClusterPool, "keep", checked)
