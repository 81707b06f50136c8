"""One case of each kind that the stress run has found hard."""

import pytest

from benchmarks import stress


@pytest.mark.parametrize(
    ("seed", "ending"),
    [
        pytest.param(58, "certified", id="a stall that only finer nodes cure"),
        pytest.param(304, "certified", id="almost no measurement error"),
        pytest.param(488, "FitWarning", id="a link to an effect of no variance"),
        pytest.param(2, "Fit", id="a likelihood with no upper bound"),
        pytest.param(296, "Fit", id="one event"),
    ],
)
def test_it_ends_well(seed, ending):
    assert stress.run(seed).startswith(ending)
