"""The recurrences for a fading correlation, against the dense factor of its matrix."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jointmix.likelihood.chains import Chains, ChainsAt
from jointmix.likelihood.correlations import CORRELATIONS, Serial
from jointmix.likelihood.patterns import PatternsAt, batches_of


@given(
    seed=st.integers(0, 10_000),
    name=st.sampled_from(["ar1", "car1"]),
    value=st.floats(-1.5, 1.5),
    n_covariates=st.integers(0, 3),
    share=st.sampled_from([1.0, 2.0]),
)
def test_a_chain_gives_what_the_dense_factor_does(seed, name, value, n_covariates, share):
    rng = np.random.default_rng(seed)
    kept = rng.permutation(40)[: rng.integers(1, 40)]
    series, positions = np.divmod(kept, 8)
    positions = positions + (rng.uniform(0, 0.9, len(kept)) if name == "car1" else 0.0)
    serial = Serial(series, positions, CORRELATIONS[name], np.array([0]))
    covariates = rng.normal(size=(len(kept), n_covariates)) * rng.integers(2, size=(len(kept), n_covariates))
    values = np.array([value])
    chain = ChainsAt(serial, covariates, Chains.of(serial), values)
    dense = PatternsAt(serial, covariates, list(batches_of(serial, covariates, n_covariates + 1)), values)
    left, right = rng.normal(size=(2, len(kept), 3))
    weights = rng.uniform(size=5)[series]
    directions = rng.normal(size=(2, n_covariates + 1))

    def log_root_slopes(one):
        rows, slopes = one.log_root_slopes()
        return np.bincount(series[rows], slopes[:, 0], 5)

    for result in (
        lambda one: one.innovation_sds,
        lambda one: one.whiten(left),
        lambda one: one.colour(left),
        log_root_slopes,
        lambda one: one.changed(left),
        lambda one: one.changed(left, directions),
        lambda one: one.products(left, weights),
        lambda one: one.curvature(left, right, share),
        lambda one: one.curvature(left, right, share, weights),
    ):
        assert_allclose(result(chain), result(dense), rtol=1e-8, atol=1e-8)
