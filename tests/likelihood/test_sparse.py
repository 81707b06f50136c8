import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jointmix.likelihood.sketch import Sketch, split_off
from jointmix.likelihood.sparse import Precision, Structure

approx = pytest.approx
quick = settings(max_examples=25, deadline=None, derandomize=True)


def unconnected_parts(rng, n_items):
    """Each part has its own leading groups, which are crossed with its own items."""
    leading, items = [], []
    for part, count in enumerate(n_items):
        leading.append(np.repeat(3 * part + np.arange(3), count))
        items.append(sum(n_items[:part]) + np.tile(np.arange(count), 3))
    return [np.concatenate(leading), rng.permutation(sum(n_items))[np.concatenate(items)]]


@quick
@given(st.lists(st.sampled_from([1, 2, 7, 30]), min_size=1, max_size=4), st.integers(1, 2), st.integers(1, 2))
def test_narrow_and_wide_blocks_agree_with_the_dense_matrix(n_items, first_size, second_size):
    rng = np.random.default_rng(n_items)
    structure = Structure(unconnected_parts(rng, n_items), [first_size, second_size])
    loadings, weights = rng.normal(size=structure.index.shape), rng.uniform(size=len(structure.index))
    design = np.zeros((len(loadings), structure.n_effects))
    np.put_along_axis(design, structure.index, loadings, axis=1)
    dense = np.eye(structure.n_effects) + (design.T * weights) @ design
    precision, right = Precision(structure, loadings, weights), rng.normal(size=(len(dense), 9))
    assert len(structure.cells.fronts) == n_items.count(30)
    assert precision.log_roots.sum() == approx(-np.linalg.slogdet(dense)[1] / 2)
    assert precision.solve(right) == approx(np.linalg.solve(dense, right))
    solved = np.take_along_axis(design @ np.linalg.inv(dense), structure.index, axis=1)
    assert precision.solved_rows == approx(solved)


def test_a_narrow_block_that_is_not_positive_definite_fails():
    structure = Structure([np.arange(3), np.zeros(3, dtype=int)], [1, 1])
    with np.errstate(invalid="ignore"):
        assert np.isnan(Precision(structure, np.tile([0.1, 1.0], (3, 1)), -np.ones(3)).log_roots).all()


@quick
@given(st.integers(0, 1000), st.integers(1, 3))
def test_splitting_leaves_each_groups_residuals(seed, n_effects):
    rng = np.random.default_rng(seed)
    groups, whole = rng.integers(8, size=25), rng.normal(size=(n_effects + 2, 25))
    columns = whole.copy()
    between = split_off(columns, n_effects, groups, 8)
    for group in np.unique(groups):
        random, rest = np.split(whole[:, groups == group].T, [n_effects], axis=1)
        residuals = rest - random @ np.linalg.lstsq(random, rest)[0]
        assert columns[n_effects:, groups == group] == approx(residuals.T, abs=1e-9)
        assert np.count_nonzero(between[:, :, group].diagonal()) == min(len(random), n_effects)


@quick
@given(st.integers(0, 1000), st.integers(1, 3))
def test_a_whitened_sketch_has_the_products_of_generalised_least_squares(seed, n_effects):
    rng = np.random.default_rng(seed)
    sizes, factor = rng.integers(1, 6, 5), rng.normal(size=(n_effects, n_effects))
    groups, columns = np.repeat(np.arange(5), sizes), rng.normal(size=(n_effects + 2, sizes.sum()))
    loadings, rest = columns[:n_effects].T @ factor, columns[n_effects:]
    cov = np.eye(len(groups)) + loadings @ loadings.T * (groups[:, None] == groups)
    sketch = Sketch.of(columns.copy(), n_effects, sizes, np.ones(5), np.inf)
    rows, log_sds = sketch.whitened(factor[None])
    flat = rows[0, n_effects:].reshape(2, -1)
    assert flat @ flat.T + sketch.within == approx(rest @ np.linalg.solve(cov, rest.T))
    assert 2 * log_sds.sum() == approx(np.linalg.slogdet(cov)[1])


def neighbours(rng, kind, n_leading, n_other):
    """Each leading group meets four levels: along a line, on a map, in a tree, or on a line with hubs."""
    leading = np.repeat(np.arange(n_leading), 4)
    homes = leading * n_other // n_leading
    steps = rng.integers(-1, 2, (2, len(leading)))
    if kind == "tree":
        other = np.where(steps[0] > 0, homes // 3, homes)
    else:
        other = (
            homes + (steps[0] + 30 * steps[1] if kind == "map" else rng.integers(9, size=len(homes)))
        ) % n_other
    other = np.unique(rng.permutation(n_other)[other], return_inverse=True)[1]
    return [leading, other, *([rng.integers(3, size=len(leading))] if kind == "hubs" else [])]


@pytest.mark.parametrize("kind", ["line", "map", "tree", "hubs"])
@pytest.mark.parametrize(("n_other", "size"), [(900, 1), (450, 2)])
def test_fronts_agree_with_the_dense_matrix(kind, n_other, size):
    rng = np.random.default_rng(n_other)
    groups = neighbours(rng, kind, 1000, n_other)
    structure = Structure(groups, [1, size, 2][: len(groups)])
    assert structure.cells.is_sparse
    loadings, weights = rng.normal(size=structure.index.shape), rng.uniform(size=len(structure.index))
    design = np.zeros((len(loadings), structure.n_effects))
    np.put_along_axis(design, structure.index, loadings, axis=1)
    cov = np.linalg.inv(np.eye(structure.n_effects) + (design.T * weights) @ design)
    precision, right = Precision(structure, loadings, weights), rng.normal(size=(len(cov), 3))
    assert precision.log_roots.sum() == approx(np.linalg.slogdet(cov)[1] / 2)
    np.testing.assert_allclose(precision.solve(right), cov @ right, atol=1e-10)
    solved = np.take_along_axis(design @ cov, structure.index, axis=1)
    np.testing.assert_allclose(precision.solved_rows, solved, atol=1e-10)
    own = np.arange(*structure.starts[1:3]).reshape(-1, size)
    np.testing.assert_allclose(precision.covariances()[1], cov[own[:, :, None], own[:, None]], atol=1e-10)
    root = precision.coloured(np.eye(len(cov)))
    np.testing.assert_allclose(root @ root.T, cov, atol=1e-10)
