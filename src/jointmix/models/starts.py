"""Where to start a fit from: one place, or several if its likelihood may have several maxima.

Each response is put on the scale of its predictor and surveyed as a linear mixed model, one grouping
factor at a time.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.data.columns import as_labels
from jointmix.models.chunks import Chunk, Study
from jointmix.models.glmm.grouping import group_key
from jointmix.models.model import Model
from jointmix.models.other_factors import set_aside
from jointmix.models.regression import Start
from jointmix.models.sketch import Sketch
from jointmix.models.survey import Site, survey

_SAMPLED_GROUPS, _LEAST_A_CHUNK = 300, 20


class Grouping(NamedTuple):
    """Some effects of one regression. `factor` is None if they belong to the subjects of the chunks."""

    regression: int
    effects: Array
    #: Their columns in the regression's random design.
    columns: Array
    factor: str | None


def _regression_sketches(
    model: Model, index: int, start: Start, groupings: Sequence[Grouping], chunk: Chunk
) -> Iterator[Sketch]:
    family, records = model.regressions[index].family, chunk.responses[index]
    values, trials, designs = model.regressions[index].observe(chunk, index)
    fixed = start.fixed.forward.T @ designs.fixed.T
    residuals = family.linearise(values, trials) - designs.offset - designs.fixed @ start.coefficients
    roots = None if family.precision is None else np.sqrt(family.precision(values, trials))
    factors = {
        one.factor: as_labels(records.columns[group_key(one.factor)]).codes for one in groupings if one.factor
    }
    for grouping in groupings:
        scaling = model.effect_scaling[np.ix_(grouping.effects, grouping.effects)]
        columns = np.vstack([scaling.T @ designs.random.T[grouping.columns], fixed, residuals / start.unit])
        sizes, weights, order = records.counts, chunk.weights, None
        if grouping.factor is not None:
            codes = factors[grouping.factor]
            for other in factors.values():
                set_aside(columns, codes, other)
            order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
            weights = np.zeros(len(sizes))
            weights[codes] = chunk.weights[records.subject]
        if roots is not None:
            columns *= roots
        if order is not None:
            columns = np.take(columns, order, axis=1)
        seen = sizes > 0
        yield Sketch.of(columns, len(scaling), sizes[seen], weights[seen], np.inf if roots is None else 1.0)


def _sketches(
    model: Model, starts: Sequence[Start], groupings: Sequence[Grouping], size: int, chunk: Chunk
) -> list[Sketch]:
    return [
        sketch.sample(size)
        for index, own in groupby(groupings, attrgetter("regression"))
        for sketch in _regression_sketches(model, index, starts[index], list(own), chunk)
    ]


def _placed(model: Model, starts: Sequence[Start], grouping: Grouping, site: Site, working: Array) -> Array:
    """`working`, with the site's values for its regression and its effects."""
    working, index = working.copy(), grouping.regression
    own = model.regressions[index].working_for(starts[index], site.coefficients, site.noise_sd)
    first = sum(group.matrix.shape[1] for start in starts[:index] for group in start.groups)
    working[first : first + len(own)] = own
    model.effects.place(working, grouping.effects, site.covariance)
    return working


def starting_points(
    model: Model,
    starts: Sequence[Start],
    groupings: Sequence[Grouping],
    study: Study,
    restricted: bool = False,
) -> list[Array]:
    """Working parameters, the most promising first. The others differ from it in one grouping."""
    size = max(_SAMPLED_GROUPS // len(study.chunks), _LEAST_A_CHUNK)
    by_grouping = zip(*study.run(_sketches, model, starts, groupings, size), strict=True)
    first, others = np.zeros(model.parameters.n_working), []
    for grouping, parts in zip(groupings, by_grouping, strict=True):
        exact = grouping.factor is None and model.regressions[grouping.regression].family.kernel is None
        free = model.effects.free[np.ix_(grouping.effects, grouping.effects)]
        with np.errstate(all="ignore"):
            sites = survey(Sketch.joined(parts), free, restricted, exact)
        if sites:
            first = _placed(model, starts, grouping, sites[0], first)
        if len(sites) > 1:
            # Another factor's site may take the place of this one's fixed effects in the first start.
            others += [(grouping, site) for site in sites[grouping.factor is None :]]
    return [first, *(_placed(model, starts, grouping, site, first) for grouping, site in others)]
