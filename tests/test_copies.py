"""Fits and results can be pickled and copied."""

import copy
import pickle

import pytest

import jointmix as jm
from tests.support import fit_of


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.fixture(params=[pickled, copy.deepcopy])
def duplicate(request):
    return request.param


@pytest.mark.parametrize("kind", ["poisson", "nested", "links"])
def test_a_fit_that_has_been_used(kind, duplicate):
    fit = fit_of(kind)
    residuals = fit.residuals()
    twin = duplicate(fit)
    assert twin.summary() == fit.summary()
    assert twin.residuals().equals(residuals)


def test_a_loaded_fit(plain, pbc, tmp_path, duplicate):
    plain.save(tmp_path / "model.json")
    fit = jm.load(tmp_path / "model.json")
    assert duplicate(fit).predict_survival(pbc, 5, [8]).equals(fit.predict_survival(pbc, 5, [8]))


def test_results(plain, pbc, duplicate):
    scores, replicates = plain.evaluate(pbc, 5, 3), plain.bootstrap(4)
    assert duplicate(scores).roc.equals(scores.roc)
    assert copy.copy(scores).roc.equals(scores.roc)
    assert duplicate(scores).plot_calibration().axes[0].has_data()
    assert repr(duplicate(replicates)) == repr(replicates)
    assert duplicate(plain.summary())._repr_html_() == plain.summary()._repr_html_()
    assert duplicate(plain.integration) == plain.integration
    assert duplicate(jm.FitError("failed", [1.0])).last_iterate == [1.0]
