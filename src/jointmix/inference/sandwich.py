"""Standard errors that do not assume the model's variances: for sampling weights and for clusters."""

from functools import partial
from typing import Any

import numpy as np

from jointmix.arrays import Array, group_sums
from jointmix.data.columns import Labels, as_labels, concatenate
from jointmix.errors import DataError, FitWarning, warn
from jointmix.estimation.fitting import Solution
from jointmix.likelihood.block import Block, State
from jointmix.likelihood.parameters import Point
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Chunk, Study

_FEW_CLUSTERS = 15


def _subject_scores(point: Point, scheme: Scheme, block: Block, state: State) -> Array:
    return block.by_subject(block.derivatives(point, scheme, state).scores)


def _summed(chunk: Chunk, *stages: Array) -> tuple[Labels | None, Array, int]:
    """The chunk's weighted scores by cluster, or if each subject is its own, their sum of squares."""
    scores = np.hstack(stages) * chunk.weights[:, None]
    if chunk.clusters is None:
        return None, scores.T @ scores, len(scores)
    clusters = chunk.clusters.compact()
    return (
        Labels(np.arange(len(clusters.levels)), clusters.levels),
        group_sums(scores, clusters.codes, len(clusters.levels)),
        0,
    )


def sandwich(bread: Array, solution: Solution, study: Study) -> tuple[Array, int]:
    """The robust covariance, with the usual factor G / (G - 1), and the number G of clusters."""
    stages: list[Any] = []
    for stage in solution.stages or (solution,):
        work = partial(_subject_scores, stage.objective.problem.parameters.at(stage.at.working), stage.scheme)
        stages.append(study.pool.keep(work, stage.objective.blocks, stage.at.states))
    labels, sums, counts = zip(*study.pool.run(_summed, study.chunks, *stages), strict=True)
    if labels[0] is None:
        meat, count = sum(sums), sum(counts)
    else:
        clusters = as_labels(concatenate(labels))
        totals = group_sums(np.vstack(sums), clusters.codes, len(clusters.levels))
        meat, count = totals.T @ totals, len(totals)
    if count < 2:
        raise DataError("Robust standard errors need at least two clusters, but `cluster` has one value.")
    if count < _FEW_CLUSTERS:
        warn(
            f"There are only {count} clusters, so the robust standard errors are likely to be too small.",
            FitWarning,
        )
    return bread @ meat @ bread * count / (count - 1), count
