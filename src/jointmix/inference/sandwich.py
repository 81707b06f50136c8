"""Standard errors that do not assume the model's variances: for sampling weights and for clusters."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from jointmix.arrays import Array, added, group_sums
from jointmix.data.columns import Labels, as_labels, concatenate
from jointmix.errors import DataError
from jointmix.estimation.breslow import Jumps, efficient_scores, with_stretches
from jointmix.estimation.fitting import Solution
from jointmix.estimation.pool import Held
from jointmix.inference.leverage import (
    LEADING,
    Meat,
    alone_directions,
    from_leverages,
    from_shares,
    shares_of,
)
from jointmix.inference.whitening import in_shares, root_of
from jointmix.inference.working_model import WorkingModel, fixed_directions, scaled_factor
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.parameters import Point
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Chunk, Study
from jointmix.models.estimates import Estimates
from jointmix.models.model import Model

# With more clusters than this, a matrix of leverages for each would slow the fit.
_MANY_CLUSTERS = 500
# So would more cells than this, in those matrices and their pairs.
_MOST_CELLS = 20_000_000
_MANY_SUBJECTS = 5000
# What each cluster is given of the information, as a share of its size, where the scores show none.
_RIDGE = 1e-7


class Robust(NamedTuple):
    """In the working parameters: `Estimates.cov`, `expected_cov` and `cov_changes`."""

    cov: Array
    expected: Array | None
    changes: Array
    n_clusters: int
    #: Unit columns, along which there is no robust error.
    alone: Array


class _Clusters(NamedTuple):
    """For the clusters of each chunk in turn, their numbers in the whole study."""

    codes: Array
    size: int

    def totals(self, by_chunk: Sequence[Array]) -> Array:
        return group_sums(np.concatenate(by_chunk), self.codes, self.size)


def _subject_scores(point: Point, scheme: Scheme, block: Block, state: BlockState) -> Array:
    return block.by_subject(efficient_scores(point, scheme, block, state))


def _whitened_scores(root: Array, chunk: Chunk, *stages: Array) -> Array:
    return np.asarray(np.hstack(stages) @ root * chunk.weights[:, None])


def _own_clusters(chunk: Chunk) -> Labels:
    """Without `cluster`, each subject is one."""
    return (
        Labels(np.arange(len(chunk.ids)), chunk.ids) if chunk.clusters is None else chunk.clusters.compact()
    )


def _levels(chunk: Chunk) -> Labels:
    levels = _own_clusters(chunk).levels
    return Labels(np.arange(len(levels)), levels)


def _by_cluster(chunk: Chunk, values: Array) -> Array:
    clusters = _own_clusters(chunk)
    return group_sums(values, clusters.codes, len(clusters.levels))


def _weight_sums(chunk: Chunk) -> Array:
    return _by_cluster(chunk, np.column_stack([chunk.weights, np.square(chunk.weights)]))


def _products(chunk: Chunk, subjects: Array, left: Array, right: Array) -> Array:
    """For each of the chunk's clusters, leftᵀ right over its rows."""
    codes = _own_clusters(chunk).codes[subjects]
    parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return np.array([left.take(rows, axis=0).T @ right.take(rows, axis=0) for rows in parts])


def _fixed_information(model: Model, working: Array, chunk: Chunk, block: Block, state: BlockState) -> Array:
    rows = WorkingModel.of(model, working, chunk, block, state)
    rows = rows._replace(curvatures=rows.observed_curvatures)
    whitened = rows.whitened(scaled_factor(model, model.parameters.at(working).natural), rows.fixed)
    return _products(chunk, rows.subjects, rows.fixed * chunk.weights[rows.subjects, None], whitened)


def _score_information(chunk: Chunk, scores: Array) -> Array:
    return _products(chunk, np.arange(len(scores)), scores / chunk.weights[:, None], scores)


def _by_design(model: Model, solution: Solution) -> bool:
    return not model.hazards and solution.objective.n_subjects <= _MANY_SUBJECTS


def _leverages(
    model: Model, root: Array, solution: Solution, scores: Sequence[Held], clusters: _Clusters, sizes: Array
) -> Array:
    """A GLMM's are those of its working model, and for its other parameters the clusters' `sizes`.

    In a joint model, or with many subjects, the squares of their scores show where the information is.
    """
    objective = solution.objective
    identity = np.eye(root.shape[1])
    by_size = (sizes / sizes.sum())[:, None, None]
    if _by_design(model, solution):
        work = partial(_fixed_information, model, solution.at.working)
        parts = clusters.totals(
            objective.pool.run(work, objective.chunks, objective.blocks, solution.at.states)
        )
        shares = in_shares(root, fixed_directions(model), parts.sum(axis=0))
    else:
        chunks = (solution.stages or (solution,))[0].objective.chunks
        parts = (
            clusters.totals(objective.pool.run(_score_information, chunks, scores))
            + _RIDGE * by_size * identity
        )
        shares = in_shares(identity, identity, parts.sum(axis=0))
    leverages = shares @ parts @ shares.T
    return np.asarray(leverages + by_size * (identity - leverages.sum(axis=0)))


def _squares(scores: Array) -> tuple[Array, Array]:
    return scores.T @ scores, scores.sum(axis=0)


def _candidates(squares: Array, scores: Array) -> Array:
    return np.asarray(scores[np.argsort(-shares_of(squares, scores))[: LEADING + 1]])


def _in_working(root: Array, meat: Meat, count: int) -> Robust:
    cov, expected, changes = (root @ part @ root.T for part in meat)
    return Robust(cov, (expected + expected.T) / 2, changes, count, root[:, :0])


def sandwich(model: Model, bread: Array, solution: Solution, study: Study) -> Robust:
    """Corrected for leverage; or with df="normal", only by the factor G / (G - 1) for G clusters."""
    pool = study.pool
    root = root_of(bread)
    stages: list[Any] = []
    for stage in solution.stages or (solution,):
        work = partial(_subject_scores, stage.objective.problem.parameters.at(stage.at.working), stage.scheme)
        stages.append(pool.keep(work, stage.objective.blocks, stage.at.states))
    scores = pool.keep(partial(_whitened_scores, root), study.chunks, *stages)

    count = solution.objective.n_subjects
    # Many subjects that are their own clusters stay where they are.
    gathered = model.spec.cluster is not None or count <= _MANY_CLUSTERS
    if gathered:
        labels = as_labels(concatenate(study.run(_levels)))
        count = len(labels.levels)
        clusters = _Clusters(labels.codes, count)
        totals = clusters.totals(pool.run(_by_cluster, study.chunks, scores))
    if count < 2:
        raise DataError("Robust standard errors need at least two clusters, but `cluster` has one value.")
    squares, total = _squares(totals) if gathered else added(pool.run(_squares, scores))

    if model.spec.df == "normal":
        cov = root @ squares @ root.T * count / (count - 1)
        return Robust(cov, None, np.zeros((0, 0, 0)), count, root[:, :0])
    if count > _MANY_CLUSTERS or (count + min(count, LEADING) ** 2 / 2) * squares.size > _MOST_CELLS:
        candidates = totals if gathered else np.vstack(pool.run(partial(_candidates, squares), scores))
        return _in_working(
            root, from_shares(squares - np.outer(total, total) / count, count, candidates), count
        )
    sizes, weight_squares = clusters.totals(study.run(_weight_sums)).T
    inflations = weight_squares / sizes if study.weight_type == "sampling" else np.ones(count)
    leverages = _leverages(model, root, solution, scores, clusters, sizes)
    alone = root @ alone_directions(leverages)
    robust = _in_working(
        root, from_leverages(totals, leverages, inflations, of_design=_by_design(model, solution)), count
    )
    return robust._replace(alone=alone / np.linalg.norm(alone, axis=0))


def robust_stretch_slopes(estimates: Estimates, jumps: Jumps, solution: Solution, study: Study) -> Array:
    """`Estimates.stretch_slopes`, from those that the model gives with its own `cov`."""
    assert estimates.stretch_slopes is not None
    size = len(estimates.working)
    slopes, own = np.hsplit(estimates.stretch_slopes, [size])
    root = root_of(estimates.cov)
    point = with_stretches(estimates.model.parameters, jumps._replace(working=estimates.working))
    work = partial(_subject_scores, point, solution.scheme)
    by_subject = study.pool.keep(work, solution.objective.blocks, solution.at.states)
    scores = study.pool.keep(partial(_whitened_scores, block_diag(root, own)), study.chunks, by_subject)
    if estimates.model.spec.cluster is None:
        squares = added(study.pool.run(_squares, scores))[0]
        count = solution.objective.n_subjects
    else:
        labels = as_labels(concatenate(study.run(_levels)))
        count = len(labels.levels)
        squares = _squares(
            _Clusters(labels.codes, count).totals(study.pool.run(_by_cluster, study.chunks, scores))
        )[0]
    # The stretches' own errors are now related to the parameters', so they are regressed on those.
    first = root.shape[1]
    regression = squares[first:, :first] @ np.linalg.pinv(squares[:first, :first], hermitian=True)
    left = (squares[first:, first:] - regression @ squares[:first, first:]) * count / (count - 1)
    variances, axes = np.linalg.eigh(left)
    return np.hstack(
        [slopes + own @ regression @ np.linalg.pinv(root), own @ axes * np.sqrt(np.maximum(variances, 0))]
    )
