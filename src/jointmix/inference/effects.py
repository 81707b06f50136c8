"""Predicted random effects: posterior means and standard deviations."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.errors import FormulaError
from jointmix.inference.training import Settled
from jointmix.likelihood.posterior import Posterior
from jointmix.models.chunks import Chunk
from jointmix.models.model import Model


class Predicted(NamedTuple):
    """The posterior of b for each level of one grouping factor."""

    levels: Array
    names: list[str]
    mean: Array
    cov: Array

    def table(self, factor: str) -> pd.DataFrame:
        sds = np.sqrt(np.maximum(self.cov.diagonal(axis1=1, axis2=2), 0))
        columns = [*self.names, *(f"sd({name})" for name in self.names)]
        return pd.DataFrame(
            np.hstack([self.mean, sds]), index=pd.Index(self.levels, name=factor), columns=columns
        )


def _levels(model: Model, chunk: Chunk) -> dict[str, Array]:
    return {name: labels.levels for name, labels in model.groups(chunk).items()}


def to_effects(posterior: Posterior, factor: Array) -> Posterior:
    return Posterior(posterior.mean @ factor.T, factor @ posterior.cov @ factor.T)


def predict_effects(model: Model, settled: Settled) -> dict[str, Predicted]:
    factor = model.effects.factor(settled.natural)
    effects = model.effects
    if not effects.names:
        raise FormulaError("The model has no random term, so there are no random effects to predict.")
    levels = settled.objective.pool.run(partial(_levels, model), settled.objective.chunks)
    found: dict[str, list[tuple[Array, ...]]] = {}
    for named, posteriors in zip(levels, settled.posteriors(), strict=True):
        for level, posterior in zip(model.levels, posteriors, strict=False):
            own = named[level.name]
            # A block's first terms are its subjects; any others are their survival to entry.
            first = Posterior(posterior.mean[: len(own)], posterior.cov[: len(own)])
            own_factor = factor[np.ix_(level.effects, level.effects)]
            found.setdefault(level.name, []).append((own, *to_effects(first, own_factor)))
    predicted = {}
    for level in model.written_levels:
        labels, means, covs = map(np.concatenate, zip(*found[level.name], strict=True))
        names = [effects.labels_within_level[effect] for effect in level.effects]
        predicted[level.name] = Predicted(labels, names, means, covs)
    return predicted


def effects_table(predicted: dict[str, Predicted]) -> pd.DataFrame:
    tables = {name: one.table(name) for name, one in predicted.items()}
    return next(iter(tables.values())) if len(tables) == 1 else pd.concat(tables, names=["factor", "level"])
