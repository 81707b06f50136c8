"""Dynamic predictions as tables."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.records import Records
from jointmix.data.table import with_ids
from jointmix.errors import DataError, FormulaError, first_few
from jointmix.estimation.pool import Pool, serial_blas
from jointmix.estimation.rungs import settle
from jointmix.inference.delta import with_slopes
from jointmix.likelihood.posterior import row_clouds
from jointmix.models.carry_over import CarryOver
from jointmix.models.estimates import Estimates
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.spells import course_of
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION, MEAN
from jointmix.models.submodel import Submodel
from jointmix.prediction.bands import Band, positive_limits, probability_limits
from jointmix.prediction.beliefs import Belief, variance_gain
from jointmix.prediction.events import (
    THRESHOLD,
    Forecast,
    Sloped,
    after_origin,
    history_block,
    history_probabilities,
    history_spells,
)
from jointmix.prediction.few_centres import FewCentres
from jointmix.prediction.futures import Ahead, Measure, points_for, refined, risk_targets
from jointmix.prediction.histories import Histories, check_estimable
from jointmix.prediction.means import expected
from jointmix.prediction.own import OwnClasses, OwnEffects, Spread, intensity, wide_points
from jointmix.prediction.parts import Predictand, predictands
from jointmix.prediction.roughness import rough_errors

_UNITS_AT_ONCE = 3_000
_MOST_TIMES = 10_000
_CERTAIN = 1 - 1e-10
_NUDGE = 1e-4
# Of the forward equations.
_USUAL_STEPS = 48
_STEPS_AT_ONCE = 1_000


#: Maps subjects and their times to columns, each of shape (causes or markers, subjects, times).
ColumnMaker = Callable[[Estimates, Band, Cohort, Array], dict[str, Array]]


def _with_limits(name: str, value: Array, limits: Any) -> dict[str, Array]:
    return {name: value} | ({} if limits is None else {"ci_low": limits[0], "ci_high": limits[1]})


def _own_spread(forecast: Forecast, band: Band, measure: Callable[..., Spread], times: Array) -> Spread:
    own = OwnClasses(forecast.estimates, forecast.cohort, forecast.past, band.seed)
    return own.spread(partial(measure, times=times))


def survival_columns(estimates: Estimates, band: Band, cohort: Cohort, times: Array) -> dict[str, Array]:
    forecast = Forecast(estimates, cohort, band.interval is not None)
    times = np.maximum(times, cohort.outcomes.exit[:, None])

    def own() -> Spread:
        by_cause = _own_spread(forecast, band, OwnEffects.cumulative_hazards, times)
        return by_cause._replace(values=by_cause.values.sum(axis=0))

    hazard = forecast.cumulative_hazard(times)
    limits = positive_limits(band, hazard, own)
    return _with_limits(
        "survival", np.exp(-hazard.value)[None], None if limits is None else np.exp(-limits[::-1, None])
    )


def risk_columns(estimates: Estimates, band: Band, cohort: Cohort, times: Array) -> dict[str, Array]:
    forecast = Forecast(estimates, cohort, band.interval is not None)
    times = np.maximum(times, cohort.outcomes.exit[:, None])
    risks = forecast.risks(times)
    limits = probability_limits(
        band, risks, lambda: _own_spread(forecast, band, OwnEffects.intensities, times)
    )
    return _with_limits("risk", risks.value, limits)


def hazard_columns(estimates: Estimates, band: Band, cohort: Cohort, times: Array) -> dict[str, Array]:
    forecast = Forecast(estimates, cohort, band.interval is not None)
    early = times < cohort.outcomes.exit[:, None]
    times = np.maximum(times, cohort.outcomes.exit[:, None])
    hazard, cumulative = forecast.hazards(times)

    def own_hazards() -> Spread:
        """Like the estimate, they are given survival to each time."""
        end = after_origin(estimates.model, times).ravel()
        spells = forecast.past.take(np.repeat(np.arange(len(times)), times.shape[1]))
        own = OwnClasses(estimates, cohort, spells._replace(left=end, end=end), band.seed)
        values, weights = own.spread(OwnEffects.hazards)
        return Spread(values.reshape(*hazard.value.shape, -1), weights.reshape(*times.shape, -1))

    columns = _with_limits("hazard", hazard.value, positive_limits(band, hazard, own_hazards))
    columns = {name: np.where(early, np.nan, values) for name, values in columns.items()}
    columns["cumulative_hazard"] = cumulative.value
    limits = positive_limits(
        band, cumulative, lambda: _own_spread(forecast, band, OwnEffects.cumulative_hazards, times)
    )
    return columns | ({} if limits is None else {"cumulative_low": limits[0], "cumulative_high": limits[1]})


def _ahead(
    name: str, measure: Measure, bounded: bool, estimates: Estimates, band: Band, cohort: Cohort, times: Array
) -> dict[str, Array]:
    """From the forward equations. A `bounded` measure is a probability."""
    model, natural = estimates.model, estimates.natural
    times = np.maximum(times, cohort.outcomes.exit[:, None])
    size = len(model.effects.names)
    fine, coarse = refined(model, natural, cohort, times, measure)
    value = fine.mean(points_for(size, True), measure, natural)
    if band.interval is None:
        return {name: value}
    roughly = partial(coarse.mean, points_for(size, False), measure)
    base, slopes = with_slopes(estimates, roughly)
    for hazard in (one for one in model.hazards if one.breslow):
        moved = roughly(natural, 1 + _NUDGE * (np.arange(len(model.hazards)) == hazard.index))
        rough = (moved - base) / _NUDGE * rough_errors(hazard, model.spec.time, cohort, times)
        slopes = np.concatenate([slopes, rough[..., None]], axis=-1)
    estimate = Sloped(value, slopes)

    def own() -> Spread:
        values, weights = fine.at(natural, wide_points(size, band.seed), measure)
        return Spread(intensity(values) if bounded else values, weights)

    if not bounded:
        return _with_limits(name, value, positive_limits(band, estimate, own))
    limits = probability_limits(band, estimate, own)
    assert limits is not None
    return _with_limits(name, value, np.where(value > _CERTAIN, value, limits))


def _survival_ahead(estimates: Estimates, band: Band, cohort: Cohort, times: Array) -> dict[str, Array]:
    ended, *limits = _ahead("", Ahead.ended, True, estimates, band, cohort, times).values()
    return _with_limits("survival", 1 - ended, 1 - np.array(limits[::-1]) if limits else None)


class Outlook(NamedTuple):
    """A kind of prediction of events, with the column that names its rows, if it has one."""

    columns_of: ColumnMaker
    labels: dict[str, list[str]]


def outlook(kind: str, model: Model) -> Outlook:
    """Of `survival`, `risk`, `hazard`, `states` or `events`."""
    events = {"event": [hazard.name for hazard in model.hazards]}
    forward = model.spec.has_history or (model.spec.has_jumps and len(model.hazards) > 1)
    if kind == "states":
        return Outlook(
            partial(_ahead, "probability", Ahead.states, True), {"state": list(model.spec.graph.states)}
        )
    if kind == "events":
        return Outlook(partial(_ahead, "expected", Ahead.events, False), events)
    if kind == "survival":
        return Outlook(_survival_ahead if forward else survival_columns, {})
    if kind == "hazard" and model.spec.has_jumps:
        raise FormulaError("A Cox baseline has jumps, and no hazard between them. Use `predict_risk`.")
    if not forward:
        return Outlook(risk_columns if kind == "risk" else hazard_columns, events)
    if kind == "hazard":
        raise FormulaError(
            "`predict_hazard` is not offered with `recurrent` or `state`. `predict_events` gives the "
            "expected number of each event, and `predict_risk` the chance of the next."
        )
    targets = risk_targets(model)
    measure = partial(Ahead.risks, targets=list(targets.values()))
    return Outlook(partial(_ahead, "risk", measure, True), {"event": list(targets)})


def _latest_trials(marker: Submodel, cohort: Cohort, visits: Records) -> Array:
    """By subject: the number of trials at the last visit, or one."""
    trials = np.ones(len(cohort.ids))
    if marker.spec.response.counted:
        sizes = marker.spec.response.evaluate(visits.columns, marker.states, cohort.whose(visits.subject))[1]
        seen = visits.counts > 0
        trials[seen] = np.maximum(sizes[visits.bounds[1:][seen] - 1], 1)
    return trials


def _beliefs_in_class(
    wanted: Sequence[Predictand], fitted: Array, times: Array, model: Model, cohort: Cohort
) -> Callable[[Array], Iterator[Belief]]:
    """As a function of natural parameters near the `fitted` ones."""
    spells = history_spells(model, cohort)
    block = history_block(model, cohort, spells, fitted)
    subject = np.repeat(spells.subject, times.shape[1])
    scheme, state = settle(block, fitted, model.log_concave, THRESHOLD)
    course = course_of(model, cohort, spells, 0, fitted)
    designs = [course.visit_designs(one.submodel, subject, times.ravel()) for one in wanted]
    visits = {marker.name: own for marker, own in zip(model.submodels, cohort.responses, strict=True)}
    trials = [_latest_trials(one.submodel, cohort, visits[one.submodel.name])[subject] for one in wanted]
    carried = {
        marker.name: CarryOver(marker, cohort, index, subject, times.ravel())
        for index, marker in enumerate(model.submodels)
        if marker.residual and wanted[0].part == MEAN
    }

    def beliefs(natural: Array) -> Iterator[Belief]:
        clouds = list(block.clouds(natural, scheme, state))
        factor = model.effects.factor(natural)
        for one, design, size in zip(wanted, designs, trials, strict=True):
            at = one.at_zero(natural, design, size)
            loadings = one.loadings(design, factor)
            if carry_over := carried.get(one.submodel.name):
                at, loadings = carry_over.applied(natural, factor, at, loadings)
            by_row = row_clouds(clouds, subject, loadings)
            yield Belief.of(one, at, expected(one.scale, at, len(loadings), by_row))

    return beliefs


def _marker_columns(
    wanted: Sequence[Predictand], estimates: Estimates, band: Band, cohort: Cohort, times: Array
) -> dict[str, Array]:
    model = estimates.model
    by_class = [_beliefs_in_class(wanted, estimates.natural, times, *one) for one in model.by_class(cohort)]
    probabilities = history_probabilities(model, cohort, history_spells(model, cohort), estimates.natural)

    def beliefs(natural: Array) -> list[Belief]:
        shares = np.repeat(probabilities(natural), times.shape[1], axis=0)
        return [Belief.mixed(own, shares) for own in zip(*(one(natural) for one in by_class), strict=True)]

    fitted = beliefs(estimates.natural)
    if band.interval == "subject" and wanted[0].role == DISPERSION:
        gains = variance_gain(estimates, lambda natural: np.array([one.variance for one in beliefs(natural)]))
        fitted = [one.loosened(gain) for one, gain in zip(fitted, gains, strict=True)]
    limits = None
    if interval := band.interval:
        _, slopes = with_slopes(
            estimates, lambda natural: np.vstack([one.centres(interval) for one in beliefs(natural)])
        )
        if band.few_centres:
            slopes *= band.few_centres.ratios(slopes, band.confidence)[..., None]
        ends = np.cumsum([len(one.centres(interval)) for one in fitted])
        by_marker = [
            one.limits(interval, own, band.confidence)
            for one, own in zip(fitted, np.split(slopes, ends[:-1]), strict=True)
        ]
        limits = np.stack(by_marker, axis=1).reshape(2, -1, *times.shape)
    values = np.array([one.mean for one in fitted]).reshape(-1, *times.shape)
    return _with_limits(wanted[0].part, values, limits)


def _on_batch(
    columns_of: ColumnMaker,
    estimates: Estimates,
    band: Band,
    cohort: Cohort,
    times: Array,
    subjects: Array,
) -> Any:
    cohort = cohort.take(subjects)
    times = times[subjects]
    check_estimable(estimates.model, estimates.natural, cohort, times)
    band = band._replace(few_centres=FewCentres.of(estimates, cohort))
    columns = columns_of(estimates, band, cohort, times)
    # Only a hazard has no value before the landmark.
    lost = (np.isnan(next(iter(columns.values()))) & (times >= cohort.outcomes.exit[:, None])).any(
        axis=(0, 2)
    )
    if lost.any():
        raise DataError(
            f"The prediction for id {first_few(cohort.ids[lost])} overflows. Look for a marker value or "
            "covariate far outside the fit's, such as a code for missing."
        )
    return columns


def predict_columns(
    columns_of: ColumnMaker,
    estimates: Estimates,
    cohort: Cohort,
    times: Array,
    band: Band,
    pool: Pool,
) -> dict[str, Array]:
    if times.shape[1] > _MOST_TIMES:
        raise FormulaError(
            f"Predictions were asked for at {times.shape[1]:,} times; the limit is {_MOST_TIMES:,}."
        )
    estimates = estimates.with_baseline_errors() if band.interval else estimates
    causes = len(estimates.model.hazards)
    size = max(1, _UNITS_AT_ONCE // (times.shape[1] * (1 if causes == 1 else 5 * causes)))
    if getattr(columns_of, "func", columns_of) in (_ahead, _survival_ahead):
        size = max(1, _STEPS_AT_ONCE // (_USUAL_STEPS + times.shape[1]))
    batches = np.split(np.arange(len(times)), np.arange(size, len(times), size))
    with serial_blas():
        parts = pool.run(partial(_on_batch, columns_of, estimates, band, cohort, times), batches)
    return {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}


def _table(
    model: Model, cohort: Cohort, times: Array, labels: dict[str, list[str]], columns: dict[str, Array]
) -> pd.DataFrame:
    """A row for each subject, cause or marker, and time. `labels` has the column that names those, if any."""
    n_labels = len(next(iter(columns.values())))
    subject, label = np.divmod(np.arange(n_labels * times.size) // times.shape[1], n_labels)
    table: dict[str, Any] = {kind: np.array(names, dtype=object)[label] for kind, names in labels.items()}
    table["time"] = np.repeat(times, n_labels, axis=0).ravel()
    table |= {name: values.swapaxes(0, 1).ravel() for name, values in columns.items()}
    table |= {"landmark": cohort.outcomes.exit[subject], "extrapolated": table["time"] > model.last_exit}
    if known := model.known_centres:
        table["known_centre"] = known.places_of(cohort.clusters, len(cohort.ids))[subject] >= 0
    return pd.DataFrame(with_ids(model.spec.id, cohort.ids[subject], table))


def event_table(
    kind: str,
    estimates: Estimates,
    histories: Histories,
    times: Array,
    band: Band,
    pool: Pool,
) -> pd.DataFrame:
    model = estimates.model
    cohort = histories.cohort
    landmark = cohort.outcomes.exit
    if band.interval == "observation":
        raise FormulaError(
            "Only a marker has a next measurement. For events, `interval` is 'subject' or 'parameters'."
        )
    if histories.shared and times[0, 0] < landmark[0]:
        raise FormulaError(
            f"The time {times[0, 0]:g} is before the landmark {landmark[0]:g}. "
            "`times` are on the model's clock; for times counted from the landmark, use `horizon`."
        )
    columns_of, labels = outlook(kind, model)
    return _table(
        model, cohort, times, labels, predict_columns(columns_of, estimates, cohort, times, band, pool)
    )


def marker_table(
    part: str, estimates: Estimates, histories: Histories, times: Array, band: Band, pool: Pool
) -> pd.DataFrame:
    """Of the markers that have this part."""
    wanted = predictands(estimates.model.submodels, part, band.interval)
    columns = predict_columns(
        partial(_marker_columns, wanted), estimates, histories.cohort, times, band, pool
    )
    labels = {"marker": [one.submodel.name for one in wanted]}
    return _table(estimates.model, histories.cohort, times, labels, columns)
