"""Where to start a fit from: one place, or several if its likelihood may have several maxima.

Each response is put on the scale of its predictor and surveyed as a linear mixed model, one grouping
factor at a time.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import DataError
from jointmix.likelihood.sketch import Sketch
from jointmix.models.chunks import Chunk, Study
from jointmix.models.determined import check_residual_variation
from jointmix.models.favourites import favourites, has_odd_groups
from jointmix.models.least_squares import Start, rows_of_mean
from jointmix.models.model import Model
from jointmix.models.other_factors import is_within, set_aside
from jointmix.models.predictor import DISPERSION, MEAN, Predictor
from jointmix.models.survey import Site, survey

_SAMPLED_GROUPS, _LEAST_A_CHUNK = 300, 20
# Noise above this share of the variation about the fixed terms is surely not rounding.
_QUIET = 0.25
# Nor is this much, if it is what remains after every effect has taken all that it can.
_SURELY_LEFT = 1e-3
_END_OF_RIDGE = 0.05
# In working units, a variance that lets an effect take all that it can.
_AMPLE = 100.0
# A variance of the log dispersion under which a group can be far from the rest.
_UNEVEN = 1.0
# In working units, a variance that leaves most of the likeness of rows to their residuals.
_SLIGHT = 0.1
#: Up to this size, further starts cost little.
FEW_ROWS = 10_000


class _Part(NamedTuple):
    """One grouping factor of one submodel: its place among the model's effects, and its sketch."""

    effects: Array
    sketch: Sketch
    #: Whether its effects can stand in for those of all the other factors, as a subplot's do for a plot's.
    spans_others: bool


def _sketches(model: Model, index: int, start: Start, size: int, chunk: Chunk) -> list[_Part]:
    submodel, records = model.submodels[index], chunk.responses[index]
    family = submodel.family
    factors = model.groupings(chunk, index)
    values, trials, by_role = submodel.observe(chunk, index)
    designs = by_role[MEAN]
    fixed = start.fixed.forward.T @ designs.fixed.T
    residuals = family.linearise(values, trials) - designs.offset - designs.fixed @ start.coefficients
    parts = []
    for groups, own in factors:
        effects = submodel.mean.effects[own]
        random = model.effect_scaling[effects[:, None], effects].T @ designs.random.T[own]
        columns = np.ascontiguousarray(np.vstack([random, fixed, residuals / start.unit]))
        names, spans_others = {model.effects.names[effect] for effect in effects}, True
        for other, theirs in factors:
            if other is groups:
                continue
            if is_within(groups, other):
                spans_others &= all(
                    model.effects.names[effect] in names for effect in submodel.mean.effects[theirs]
                )
            else:
                spans_others = False
                set_aside(columns, len(own), groups, other)
        if family.precision is not None:
            columns *= np.sqrt(family.precision(values, trials))
        present = np.bincount(groups) > 0
        weights = np.zeros(len(present))
        weights[groups] = chunk.weights[records.subject]
        codes = groups if present.all() else (np.cumsum(present) - 1)[groups]
        most_noise = np.inf if family.precision is None else 1.0
        sketch = Sketch.of_groups(columns, len(own), codes, weights[present], most_noise)
        parts.append(_Part(effects, sketch.sample(size), spans_others))
    return parts


def _first_working(starts: Sequence[Start], index: int) -> int:
    """The place of a submodel's first working parameter."""
    return sum(group.matrix.shape[1] for one in starts[:index] for group in one.groups)


class _Move(NamedTuple):
    """A site for one submodel and some of its effects."""

    submodel: int
    effects: Array
    site: Site

    def applied(self, model: Model, starts: Sequence[Start], working: Array) -> Array:
        working = working.copy()
        own = starts[self.submodel].working_for(self.site.coefficients, self.site.noise_sd)
        first = _first_working(starts, self.submodel)
        working[first : first + len(own)] = own
        model.effects.place(working, self.effects, self.site.covariance)
        return working


def _moves(model: Model, index: int, start: Start, study: Study, restricted: bool) -> list[list[_Move]]:
    """By grouping factor, the most promising first."""
    submodel = model.submodels[index]
    size = max(_SAMPLED_GROUPS // len(study.chunks), _LEAST_A_CHUNK)
    by_factor = list(zip(*study.run(_sketches, model, index, start, size), strict=True))
    # Another marker's effects can explain this one's, and make a maximum that it lacks on its own.
    exact = len(by_factor) == len(model.submodels) == 1 and submodel.linear and submodel.spec.plain_noise
    # With several factors the variances are worked on again before the fit.
    rough = len(by_factor) > 1 and submodel.linear
    moves = []
    has_noise = False
    for parts in by_factor:
        effects = parts[0].effects
        sketch = Sketch.joined([part.sketch for part in parts])
        # REML finds the likelihood flat, and says what that leaves. Any other would settle on no variance.
        if not restricted and sketch.has_fixed_groups:
            raise DataError(
                f"The fixed terms give every group of `{model.effects.owners[effects[0]]}` an effect of its "
                "own, as when each arm is a single group. So the groups' variance cannot be estimated, nor "
                "a difference between them tested. Drop the random term to compare just these groups."
            )
        with np.errstate(all="ignore"):
            sites = survey(sketch, model.effects.free[effects[:, None], effects], restricted, exact, rough)
        if submodel.family.peaked and start.n_rows <= FEW_ROWS:
            # Heavy tails can explain the odd groups that the survey gives to a variance.
            sites += [
                site._replace(covariance=site.covariance / _AMPLE**2, noise_sd=0.5) for site in sites[:1]
            ]
        # If the effects can stand in for the noise, equal maxima make a ridge. Its end, with no noise, would
        # hide what else moves along it.
        inside_first = sorted(sites, key=lambda site: site.noise_sd < _END_OF_RIDGE)
        moves.append([_Move(index, effects, site) for site in inside_first])
        if len(by_factor) == 1:
            has_noise = bool(sites) and sites[0].noise_sd >= _QUIET
        elif all(part.spans_others for part in parts):
            # In any other sketch, what is left of the other factors passes for noise.
            has_noise = sketch.least_noise > _SURELY_LEFT
    if moves and not has_noise:
        check_residual_variation(submodel, index, model.groupings, study)
    return [own for own in moves if own]


def _with_variance(model: Model, predictor: Predictor, variance: float, working: Array) -> Array:
    """With this variance for each of the predictor's effects."""
    working = working.copy()
    for owner in dict.fromkeys(model.effects.owners[predictor.effects]):
        effects = model.effects.of(owner)
        model.effects.place(working, effects, variance * np.eye(len(effects)))
    return working


def _uneven_starts(
    model: Model, index: int, starts: Sequence[Start], study: Study, first: Array
) -> Iterator[Array]:
    """Changes to the `first` start, in which the dispersion explains what the mean does there."""
    start = starts[index]
    place = _first_working(starts, index)
    for favourite in favourites(model, index, start, study):
        working = first.copy()
        own = np.concatenate(favourite)
        working[place : place + len(own)] = own
        yield working
    if has_odd_groups(model, index, start, study):
        uneven = _with_variance(model, start.submodel.predictors[DISPERSION], _UNEVEN, first)
        yield uneven
        yield _with_variance(model, start.submodel.mean, 1 / _AMPLE, uneven)


def _with_serial_starts(model: Model, starts: Sequence[Start], points: list[Array]) -> list[Array]:
    """Either random effects or the residuals' correlation may explain why a group's rows are alike."""
    points = [working.copy() for working in points]
    without_effects = np.zeros(model.parameters.n_working)
    for index, start in enumerate(starts):
        first, end = _first_working(starts, index), _first_working(starts, index + 1)
        if start.serial is None:
            continue
        own = start.with_no_effects()
        without_effects[first : first + len(own)] = own
        if not start.submodel.n_effects:
            return [without_effects]
        for working in points:
            working[end - len(start.serial.weak) : end] = start.serial.weak
        points.append(_with_variance(model, start.submodel.mean, _SLIGHT, points[0]))
        points[-1][first:end] = without_effects[first:end]
    return points


def _with_either_sign(starts: Sequence[Start], points: list[Array]) -> list[Array]:
    for index, start in enumerate(starts):
        if start.serial is not None and start.serial.either_sign:
            end = _first_working(starts, index + 1)
            mirrors = [working.copy() for working in points]
            for working in mirrors:
                working[end - 1 : end] = start.serial.mirrored(working[end - 1 : end])
            points = points + mirrors
    return points


def starting_points(
    model: Model, starts: Sequence[Start], whole: Study, restricted: bool = False
) -> list[Array]:
    """Working parameters, the most promising first."""

    def after(moves: Iterable[_Move], working: Array) -> Array:
        for move in moves:
            working = move.applied(model, starts, working)
        return working

    studies = [rows_of_mean(start.submodel, index, whole) for index, start in enumerate(starts)]
    leading = []
    others = []
    choices = []
    for index, start in enumerate(starts):
        by_factor = _moves(model, index, start, studies[index], restricted)
        for moves in by_factor:
            leading.append(moves[0])
            if len(moves) > 1:
                # The first start has the fixed effects of the last factor alone.
                others += [[move] for move in (moves[1:] if moves is by_factor[-1] else moves)]
                choices.append(sorted(moves, key=lambda move: float(move.site.covariance.trace())))
    if len(choices) > 1:
        # A maximum may need the variances of several factors or markers to be small, or large, together.
        others += [[moves[end] for moves in choices] for end in (0, -1)]
    first = after(leading, np.zeros(model.parameters.n_working))
    for_dispersions = [
        working
        for index, study in enumerate(studies)
        for working in _uneven_starts(model, index, starts, study, first)
    ]
    points = [first, *(after(moves, first) for moves in others), *for_dispersions]
    return _with_either_sign(starts, _with_serial_starts(model, starts, points))


def n_held_at_first(model: Model) -> int:
    """The working parameters of the random effects, unless the survey needed no linearising."""
    linear = all(one.linear for one in model.submodels)
    return 0 if linear else int(np.tril(model.effects.free).sum())


def ample_starts(model: Model) -> list[Array]:
    """Every variance large at once, and then those of each grouping factor alone.

    A survey of one factor at a time misses a maximum that needs two, or where two compete for a slope.
    """
    owners = list(dict.fromkeys(model.effects.owners))
    starts = []
    for large in [owners, *([owner] for owner in owners)]:
        working = np.zeros(model.parameters.n_working)
        for owner in owners:
            effects = model.effects.of(owner)
            model.effects.place(
                working, effects, (_AMPLE if owner in large else 1 / _AMPLE) * np.eye(len(effects))
            )
        starts.append(working)
    return starts
