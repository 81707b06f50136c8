import pytest

import jointmix as jm
from jointmix.models import chunks
from tests import simulated


@pytest.mark.parametrize("term", ["(1 | g)", "(t | g)"])
def test_degrees_of_freedom_do_not_depend_on_the_chunks(term, monkeypatch):
    data, formula = simulated.groups(12, 40), f"y ~ t + x + {term}"
    whole = jm.glmm(formula, data, "binomial", tolerance=1e-4)
    monkeypatch.setattr(chunks, "_ROWS_IN_CHUNK", 200)
    parts = jm.glmm(formula, data, "binomial", tolerance=1e-4)
    assert len(parts._training("test").study.chunks) > 1
    assert parts.tidy().df[:3].tolist() == pytest.approx(whole.tidy().df[:3], rel=1e-3)
