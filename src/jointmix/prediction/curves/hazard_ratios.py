"""The hazard ratio of a covariate or link, over its values or over time."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import as_labels, comparable, decoded
from jointmix.errors import DataError, FormulaError, check_choice
from jointmix.inference.delta import Wald
from jointmix.models.chunks import Study
from jointmix.models.estimates import Estimates
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.course import Spells
from jointmix.models.events.curve_states import measured_values
from jointmix.models.events.episodes import by_episode
from jointmix.models.events.hazard import Hazard
from jointmix.models.events.links import LinkColumn
from jointmix.models.events.spells import course_of
from jointmix.prediction.curves.hazard_terms import HazardTerms, check_known, typed
from jointmix.prediction.curves.tables import Curves, beside, clock_label, graded, read_times, spelled_value
from jointmix.prediction.glmm import warn_not_estimable
from jointmix.prediction.marginal.grid import Asked, Axes, cells_of, count_cells, levels_among, read_names

_POINTS = 61
_CENTRAL = (0.025, 0.975)
_MOST_CELLS = 20_000


def _moments_at_risk(hazard: Hazard, cohort: Cohort) -> tuple[Array, Array]:
    """The subject and the middle of each episode."""
    episodes = cohort.episodes.where(hazard.exposed(cohort.episodes))
    start, _, stop, _ = by_episode(episodes)
    return episodes.subject, (start + stop) / 2


def _covariate(hazard: Hazard, clock: str, key: str, cohort: Cohort) -> tuple[Array, Array]:
    subject, time = _moments_at_risk(hazard, cohort)
    return comparable(decoded(cohort.event_covariates.at([key], clock, subject, time)[key])), subject


def _link(estimates: Estimates, hazard: Hazard, column: LinkColumn, cohort: Cohort) -> tuple[Array, Array]:
    """With effects that are drawn from the model."""
    model, natural = estimates.model, estimates.natural
    subject, time = _moments_at_risk(hazard, cohort)
    paths = course_of(model, cohort, Spells.surviving(subject, time, time), 0, natural).paths
    designs = column.link.designs(paths[column.predictor.key], subject, time, column.which)
    factor = model.effects.factor(natural)
    effects = np.random.default_rng(0).standard_normal((len(time), len(factor))) @ factor.T
    return column.predictor.linear(designs, natural).given(effects), subject


class _Inputs:
    """What values the inputs of a hazard take."""

    def __init__(self, estimates: Estimates, hazard: Hazard, study: Study | None) -> None:
        self._estimates = estimates
        self._hazard = hazard
        self._study = study

    def _sample(self, key: str) -> Array:
        study, hazard, model = self._study, self._hazard, self._estimates.model
        if study is None:
            raise DataError(
                f"A saved model does not hold the values of `{key}`. Give them, as `values` with a "
                "`reference` or in `by`; or save the fit with include_subjects=True."
            )
        for factor, link in hazard.spec.links.items():
            for column in (one for one in hazard.linking.read if one.link == link):
                effect = column.predictor.effects[column.which] if link.kind.by_effect else None
                if key == factor.label + ("" if effect is None else f"[{model.effects.names[effect]}]"):
                    states = model.frozen.states
                    seen = (
                        measured_values(model.spec, study, states, hazard.spec, factor)
                        if effect is None
                        else None
                    )
                    drawn = partial(_link, self._estimates, hazard, column)
                    return np.asarray(study.gather(drawn) if seen is None else seen)
        return np.asarray(study.gather(partial(_covariate, hazard, model.spec.time, key)), dtype=float)

    def levels(self, key: str) -> list[Any] | None:
        """A factor's, or the values of a number that has only two."""
        found = levels_among(self._hazard.spec.factors, self._hazard.states, key)
        if found or self._study is None:
            return found
        seen = as_labels(self._sample(key)).levels
        return list(seen.tolist()) if len(seen) <= 2 else None

    def typical(self, key: str) -> float:
        return float(f"{np.median(self._sample(key)):.3g}")

    def central(self, key: str) -> list[float]:
        low, high = np.quantile(self._sample(key), _CENTRAL)
        return list(np.linspace(low, high, _POINTS))


def _own_values(
    inputs: _Inputs, key: str, values: Any, reference: Any, over_time: bool
) -> tuple[list[Any], Any]:
    """Over time, a number is compared with one unit less."""
    levels = inputs.levels(key) if values is None or reference is None else None
    if reference is None:
        reference = levels[0] if levels else inputs.typical(key)
    if values is not None:
        return read_names("values", {key: values})[key] or [], reference
    if levels:
        return [level for level in levels if level != reference], reference
    return [reference + 1] if over_time else inputs.central(key), reference


def _table(
    estimates: Estimates, terms: HazardTerms, key: str, axes: Axes, reference: Any, confidence: float
) -> pd.DataFrame:
    if count_cells(axes) > _MOST_CELLS:
        raise FormulaError(f"That is {count_cells(axes):,} hazard ratios; the limit is {_MOST_CELLS:,}.")
    hazard, natural = terms.hazard, estimates.natural
    cells = cells_of(axes)
    places = [place for place, own in enumerate(terms.reads) if key in own]
    at, at_reference = typed(cells), typed(cells.assign(**{key: reference}))
    gradients = np.subtract(
        *(terms.gradients(places, one, len(cells), len(natural)) for one in (at, at_reference))
    )
    logs = gradients @ natural + terms.offset(key, at) - terms.offset(key, at_reference)
    known = estimates.model.estimable(hazard.name, gradients[:, hazard.indices])
    if not known.all():
        warn_not_estimable(f"some values of `{key}`", "hazard ratio")
    wald = Wald.of(estimates, np.where(known, logs, np.nan), gradients @ estimates.jacobian)
    ratio, low, high = np.exp([wald.values, *wald.limits(confidence)])
    clock = estimates.model.spec.time
    columns = {"time": cells[clock]} if clock in cells else {}
    columns |= {
        "value": cells[key],
        "reference": reference,
        "hazard_ratio": ratio,
        "ci_low": low,
        "ci_high": high,
    }
    return beside(cells.drop(columns=[key, clock], errors="ignore"), {"event": hazard.name, **columns})


def hazard_ratios(
    estimates: Estimates,
    study: Study | None,
    x: str,
    values: Any,
    reference: Any,
    times: Any,
    by: Asked,
    event: str | None,
    confidence: float,
) -> Curves:
    model = estimates.model
    clock = model.spec.time
    if event is not None:
        check_choice("event", event, [hazard.name for hazard in model.hazards])
    all_terms = [HazardTerms(hazard) for hazard in model.hazards if event in (None, hazard.name)]
    check_known([x, *by], all_terms)
    keys = {one: key for one in all_terms if (key := one.key_of(x))}
    if clock in {*keys.values(), *by}:
        raise FormulaError(f"`{clock}` is the clock. Give its values as `times`.")
    partners = {
        one: {k: None for own in one.reads if key in own for k in own if k != key}
        for one, key in keys.items()
    }
    axes_of_time: Axes = {}
    if times is not None:
        axes_of_time[clock] = read_times(times, model.origin).tolist()
    elif any(clock in own for own in partners.values()):
        axes_of_time[clock] = graded(model.origin, model.last_exit, _POINTS)[1:].tolist()
    over_time = len(axes_of_time.get(clock, ())) > 1
    tables = []
    for terms, key in keys.items():
        if any(key in one.variables for one in terms.hazard.spec.strata):
            raise FormulaError(f"`{x}` is in `strata()`, so each of its values has a baseline of its own.")
        inputs = _Inputs(estimates, terms.hazard, study)
        own, reference = _own_values(inputs, key, values, reference, over_time)
        given = {terms.key_of(name): stated for name, stated in by.items()}
        others = {
            one: given.get(one) or inputs.levels(one) or [inputs.typical(one)]
            for one in partners[terms]
            if one != clock
        }
        tables.append(
            _table(estimates, terms, key, others | {key: own} | axes_of_time, reference, confidence)
        )
    table = pd.concat(tables, ignore_index=True)
    lines = [
        name
        for name in table
        if name not in ("event", "time", "value", "reference", "hazard_ratio", "ci_low", "ci_high")
    ]
    table = table[[*lines, *table.columns.drop(lines)]]
    title = _title(estimates, next(iter(keys.values())))
    against = spelled_value(reference)
    if not over_time:
        return Curves(
            table, "value", "hazard_ratio", lines, title, f"Hazard ratio against {against}", "event"
        )
    several = table.value.nunique() > 1
    own_value = "" if several else f" {spelled_value(table.value.iloc[0])}"
    words = f"Hazard ratio, {title}{own_value} against {against}"
    return Curves(
        table, "time", "hazard_ratio", [*lines, *["value"] * several], clock_label(model), words, "event"
    )


def _title(estimates: Estimates, key: str) -> str:
    """A marker's value is named as it was modelled."""
    for submodel in estimates.model.submodels:
        if key == f"value({submodel.name})":
            link = submodel.family.link
            return submodel.spec.title if link == "identity" else f"{link} of the mean {submodel.spec.title}"
    return key
