"""A model with stated parameters, for planning a study."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.dropped import warn_of_dropped
from jointmix.data.stack import member
from jointmix.data.table import Table
from jointmix.errors import FormulaError, first_few, spelled, suggestion
from jointmix.estimation.pool import Pool
from jointmix.likelihood.parameters import ZERO
from jointmix.models.events.baselines import BASELINES
from jointmix.models.events.episodes import NO_EVENT
from jointmix.models.freezing import freeze
from jointmix.models.loading import Loaded, joint_tables, load
from jointmix.models.model import Model
from jointmix.models.quantities import name_of, to_scale
from jointmix.models.residual import RESIDUAL
from jointmix.models.spec import Spec
from jointmix.models.submodel import SubmodelSpec
from jointmix.simulation.undoing import status_columns

_RISING = "The thresholds in `params` must rise from each category to the next."
_IMPOSSIBLE = "The correlations in `params` are impossible together: they do not make a covariance matrix."


def _categories(prefix: str, params: Mapping[str, float]) -> list[Any]:
    """From the names of the thresholds, such as `threshold: mild|severe`, in the order of their values."""
    cuts = [
        name.removeprefix(prefix).split("|")
        for name in sorted(params, key=params.__getitem__)
        if name.startswith(prefix)
    ]
    if not cuts or any(len(cut) != 2 for cut in cuts):
        raise FormulaError(
            f"An ordinal response needs thresholds in `params`, named as `{prefix}1|2`, `{prefix}2|3` and "
            "so on."
        )
    if any(one[1] != following[0] for one, following in itertools.pairwise(cuts)):
        raise FormulaError(_RISING)
    labels = [cuts[0][0], *(upper for _, upper in cuts)]
    return (
        [int(label) for label in labels] if all(label.lstrip("-").isdigit() for label in labels) else labels
    )


def _with_placeholders(
    table: Table, specs: Sequence[SubmodelSpec], params: Mapping[str, float]
) -> pd.DataFrame:
    """The table with some valid value for every response, so that it can be read like data."""
    frame = pd.DataFrame({name: table.series(name) for name in table.names})
    for spec in specs:
        name, family = spec.outcome, spec.family
        if spec.response.counted and name not in spec.response.parts[1].variables:
            # The successes are needed for the number of trials.
            if name not in table:
                raise FormulaError(
                    f"`{spec.response.label}` does not say how many trials there are without `{name}`. "
                    f"Write `cbind({spelled(name)}, n - {spelled(name)})`, with the trials in a column `n`."
                )
            continue
        if family.thresholds:
            levels = _categories(f"threshold: {spec.prefix}", params)
            frame[name] = pd.Categorical.from_codes(np.arange(len(frame)) % len(levels), levels, ordered=True)
        else:
            frame[name] = 0.0 if family.discrete else 0.5
    return frame


def planned(spec: Spec, data: Any, event_data: Any, params: Mapping[str, float]) -> tuple[Model, Loaded]:
    """Everyone is read as censored at their exit."""
    for cause in spec.causes:
        if cause.survival.right is not None or cause.survival.status is None:
            raise FormulaError("To plan a study, write `Surv(exit, status)` or `Surv(entry, exit, status)`.")
        kind = BASELINES[cause.baseline]
        if not kind.plannable or (kind.has_knots and cause.knots is None):
            raise FormulaError(
                "Stated parameters need a baseline that does not depend on the data: "
                "weibull, gompertz or exponential, or piecewise or bspline with `knots`."
            )
    visits: Any
    if spec.causes and spec.submodels and isinstance(data, Mapping):
        stack, _ = joint_tables(spec, data, None)
        visits = {
            marker.name: _with_placeholders(member(stack, marker.name).table, [marker], params)
            for marker in spec.submodels
        }
        frames = list(visits.values())
    else:
        visits = _with_placeholders(Table(data), spec.submodels, params)
        frames = [visits]
    events = None if event_data is None else _with_placeholders(Table(event_data, "event_data"), [], params)
    statuses = [cause.survival.status for cause in spec.causes]
    for outcomes in frames if events is None else [events]:
        for name, values in status_columns(statuses, np.full(len(outcomes), NO_EVENT)).items():
            outcomes[name] = values
    loaded = load(replace(spec, after_event="drop"), Pool(), visits, events)
    warn_of_dropped(loaded.dropped, "")
    return freeze(spec, loaded, planned=True), loaded


def _triangular_root(cov: Array) -> Array:
    """Cholesky's factor, with a column of zeros wherever the covariance is singular."""
    root = np.zeros_like(cov)
    rest = cov.copy()
    for k in range(len(cov)):
        if rest[k, k] > 1e-12 * cov[k, k]:
            root[k:, k] = rest[k:, k] / np.sqrt(rest[k, k])
            rest -= np.outer(root[:, k], root[:, k])
    if not np.allclose(
        root @ root.T, cov, rtol=1e-6, atol=1e-6 * np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
    ):
        raise FormulaError(_IMPOSSIBLE)
    return root


def natural_from(model: Model, params: Mapping[str, float]) -> Array:
    """The natural parameters at which the model reports these values. Correlations default to zero."""
    natural: Array = np.eye(1, len(model.parameters.origin))[0]
    quantities = {name_of(one.part, one.term): one for one in model.quantities(natural)}
    for name in params:
        if name not in quantities:
            raise FormulaError(f"The model has no parameter `{name}`. {suggestion(name, quantities)}")
    values = {
        name: float(params.get(name, 0.0 if one.scale == "fisher" else np.nan))
        for name, one in quantities.items()
    }
    if absent := [f"`{name}`" for name, value in values.items() if not np.isfinite(value)]:
        raise FormulaError(f"`params` needs a number for {first_few(absent, 40)}.")
    for name, one in quantities.items():
        if one.scale == "log" and (values[name] < 0 or (values[name] == 0 and one.part != "random")):
            raise FormulaError(f"`{name}` must be positive, not {values[name]:g}.")
        if one.scale == "one to two" and not 1 < values[name] < 2:
            raise FormulaError(f"`{name}` must lie between 1 and 2, not {values[name]:g}.")
        if one.part == RESIDUAL and one.scale == "fisher" and not -1 < values[name] < 1:
            raise FormulaError(f"`{name}` must lie between -1 and 1, not {values[name]:g}.")
        if one.part in ("dispersion", RESIDUAL):
            natural[one.indices] = to_scale(np.array(values[name]), np.array(one.scale))[0]
        elif one.part != "random":
            natural[one.indices[0]] = values[name]
    for baseline, indices in (pair for hazard in model.hazards for pair in hazard.fitted_baselines()):
        natural[indices] = baseline.from_reported(natural[indices])
    if any((np.diff(natural[one.thresholds]) <= 0).any() for one in model.submodels):
        raise FormulaError(_RISING)
    if not all(one.residual.is_possible(natural) for one in model.submodels if one.residual):
        raise FormulaError(_IMPOSSIBLE)
    effects = model.effects
    sds = np.array([values[f"sd({label})"] for label in effects.labels])
    upper = np.array(
        [[values.get(f"cor({one}, {other})", 0.0) for other in effects.labels] for one in effects.labels]
    )
    root = _triangular_root((upper + upper.T + np.eye(len(sds))) * np.outer(sds, sds))
    natural[effects.indices[effects.indices != ZERO]] = root[effects.indices != ZERO]
    return natural
