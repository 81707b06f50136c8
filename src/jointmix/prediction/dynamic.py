"""Dynamic predictions as tables."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.table import with_ids
from jointmix.errors import DataError, FormulaError, check_choice, first_few
from jointmix.estimation.levels import settle
from jointmix.estimation.pool import Pool, serial_blas
from jointmix.inference.delta import with_slopes
from jointmix.inference.estimates import critical_value
from jointmix.models.joint.cohort import Cohort
from jointmix.models.joint.model import JointModel
from jointmix.models.model import Estimates
from jointmix.prediction.events import THRESHOLD, Forecast, Sloped, history_block, history_spells, risk_band
from jointmix.prediction.histories import Histories, check_estimable, target_times
from jointmix.prediction.means import Scale, observed_values, posterior_mean

_UNITS_AT_ONCE, _MOST_TIMES = 3_000, 10_000


class Band(NamedTuple):
    """What an interval allows for: `parameters`, those and the `subject`'s own effects, or nothing."""

    interval: str | None = None
    confidence: float = 0.95
    seed: int = 0

    @classmethod
    def of(cls, interval: str | bool | None, confidence: float, seed: int) -> "Band":
        kind = "parameters" if interval is True else interval or None
        if kind is not None:
            check_choice("interval", kind, ("parameters", "subject"))
        critical_value(confidence)
        return cls(kind, confidence, seed)


#: Maps subjects and their times to columns, each of shape (causes or markers, subjects, times).
Predictor = Callable[[Estimates[JointModel], Band, Cohort, Array], dict[str, Array]]


def _with_limits(name: str, value: Array, limits: Any) -> dict[str, Array]:
    return {name: value} | ({} if limits is None else {"ci_low": limits[0], "ci_high": limits[1]})


def survival_columns(
    estimates: Estimates[JointModel], band: Band, cohort: Cohort, times: Array
) -> dict[str, Array]:
    forecast, times = (
        Forecast(estimates, cohort, band.interval is not None),
        np.maximum(times, cohort.outcomes.exit[:, None]),
    )
    hazard, limits = forecast.cumulative_hazard(times), None
    if band.interval is not None:
        draws = forecast.own_risks(times, band.seed).sum(axis=0) if band.interval == "subject" else None
        risk = hazard.map(-np.expm1(-hazard.value), np.exp(-hazard.value))
        limits = 1 - np.array(risk_band(risk, draws, band.confidence))[::-1, None]
        # One less a risk is lost to rounding below 1e-16.
        limits[0] = np.minimum(limits[0], np.exp(-hazard.value))
    return _with_limits("survival", np.exp(-hazard.value)[None], limits)


def risk_columns(
    estimates: Estimates[JointModel], band: Band, cohort: Cohort, times: Array
) -> dict[str, Array]:
    forecast, times = (
        Forecast(estimates, cohort, band.interval is not None),
        np.maximum(times, cohort.outcomes.exit[:, None]),
    )
    risks, draws = (
        forecast.risks(times),
        forecast.own_risks(times, band.seed) if band.interval == "subject" else None,
    )
    return _with_limits("risk", risks.value, band.interval and risk_band(risks, draws, band.confidence))


def hazard_columns(
    estimates: Estimates[JointModel], band: Band, cohort: Cohort, times: Array
) -> dict[str, Array]:
    if band.interval == "subject":
        raise FormulaError(
            "Hazards are averaged over the random effects, so their interval is 'parameters' or None."
        )
    landmark = cohort.outcomes.exit[:, None]
    hazard, cumulative = Forecast(estimates, cohort, band.interval is not None).hazards(
        np.maximum(times, landmark)
    )

    def limits(one: Sloped) -> list[Array]:
        return [
            one.value * np.exp(sign * critical_value(band.confidence) * np.minimum(one.log_errors(), 100))
            for sign in (-1, 1)
        ]

    columns = _with_limits("hazard", hazard.value, band.interval and limits(hazard))
    columns = {name: np.where(times < landmark, np.nan, values) for name, values in columns.items()}
    columns["cumulative_hazard"] = cumulative.value
    return columns | (
        dict(zip(["cumulative_low", "cumulative_high"], limits(cumulative), strict=True))
        if band.interval
        else {}
    )


def marker_columns(
    estimates: Estimates[JointModel], band: Band, cohort: Cohort, times: Array
) -> dict[str, Array]:
    model, spells = estimates.model, history_spells(estimates.model, cohort)
    block, subject = (
        history_block(model, cohort, spells, estimates.natural),
        np.repeat(spells.subject, times.shape[1]),
    )
    scheme, state = settle(block, estimates.natural, model.log_concave, THRESHOLD)
    course = model.course(cohort, spells, 0, estimates.natural)
    designs = [
        course.paths[marker.name].at(subject, times.ravel(), inclusive=True) for marker in model.regressions
    ]
    scales = [Scale.of(marker) for marker in model.regressions]

    def summaries(natural: Array) -> Iterator[list[Array]]:
        """For each marker: the mean, and the centre and own variance of its band."""
        clouds, factor = list(block.clouds(natural, scheme, state)), model.effects.factor(natural)
        for marker, design, scale in zip(model.regressions, designs, scales, strict=True):
            at, loadings = (
                marker.predictors(natural, design, np.ones(len(subject))),
                design.random @ factor[model.effects.of(marker.name)],
            )
            main, variance, mean = posterior_mean(scale.mean, scale.link, at, loadings, subject, clouds)
            own = band.interval == "subject"
            yield [
                mean,
                *(
                    scale.subject_centre(at._replace(main=main), variance)
                    if own
                    else (scale.unbounded(mean), 0 * mean)
                ),
            ]

    if band.interval is None:
        return {
            "mean": np.array([mean for mean, _, _ in summaries(estimates.natural)]).reshape(-1, *times.shape)
        }
    values, slopes = with_slopes(estimates, lambda natural: np.array(list(summaries(natural))))
    variances = values[:, 2] + np.square(slopes[:, 1]).sum(axis=-1)
    limits = np.array(
        [
            scale.band(centre, variance, band.confidence)
            for scale, centre, variance in zip(scales, values[:, 1], variances, strict=True)
        ]
    )
    return _with_limits(
        "mean", values[:, 0].reshape(-1, *times.shape), np.moveaxis(limits, 1, 0).reshape(2, -1, *times.shape)
    )


def _on_batch(
    predictor: Predictor,
    estimates: Estimates[JointModel],
    band: Band,
    cohort: Cohort,
    times: Array,
    subjects: Array,
) -> Any:
    cohort, times = cohort.take(subjects), times[subjects]
    check_estimable(estimates.model, estimates.natural, cohort, times)
    columns = predictor(estimates, band._replace(seed=band.seed + int(subjects[0])), cohort, times)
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
    predictor: Predictor,
    estimates: Estimates[JointModel],
    cohort: Cohort,
    times: Array,
    band: Band,
    pool: Pool,
) -> dict[str, Array]:
    if times.shape[1] > _MOST_TIMES:
        raise FormulaError(
            f"Predictions were asked for at {times.shape[1]:,} times; the limit is {_MOST_TIMES:,}."
        )
    causes = len(estimates.model.hazards)
    size = max(
        1,
        _UNITS_AT_ONCE
        // (times.shape[1] * (1 if causes == 1 else 5 * causes) * (4 if band.interval == "subject" else 1)),
    )
    batches = np.split(np.arange(len(times)), np.arange(size, len(times), size))
    with serial_blas():
        parts = pool.run(partial(_on_batch, predictor, estimates, band, cohort, times), batches)
    return {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}


def predict_table(
    predictor: Predictor,
    estimates: Estimates[JointModel],
    histories: Histories,
    times: Array,
    band: Band,
    pool: Pool,
) -> pd.DataFrame:
    """A row for each subject, cause or marker, and time."""
    model, cohort = estimates.model, histories.cohort
    landmark = cohort.outcomes.exit
    if predictor is not marker_columns and histories.shared and times[0, 0] < landmark[0]:
        raise FormulaError(
            f"The time {times[0, 0]:g} is before the landmark {landmark[0]:g}. "
            "`times` are on the model's clock; for times counted from the landmark, use `horizon`."
        )
    columns = predict_columns(predictor, estimates, cohort, times, band, pool)
    n_parts = len(next(iter(columns.values())))
    subject, part = np.divmod(np.arange(n_parts * times.size) // times.shape[1], n_parts)
    table: dict[str, Any] = {}
    if predictor is not survival_columns:
        kind, parts = (
            ("marker", model.regressions) if predictor is marker_columns else ("event", model.hazards)
        )
        table[kind] = np.array([one.name for one in parts], dtype=object)[part]
    table["time"] = np.repeat(times, n_parts, axis=0).ravel()
    table |= {name: values.swapaxes(0, 1).ravel() for name, values in columns.items()}
    table |= {"landmark": landmark[subject], "extrapolated": table["time"] > model.last_exit}
    return pd.DataFrame(with_ids(model.spec.id, cohort.ids[subject], table))


def patient_tables(
    estimates: Estimates[JointModel], histories: Histories, horizon: float | None, band: Band
) -> tuple[dict[str, tuple[pd.DataFrame, pd.DataFrame]], pd.DataFrame, str, str]:
    """For one subject's plot: each marker's visits and path, the risks, the clock's name and a title."""
    model, cohort = estimates.model, histories.cohort
    if len(cohort.ids) != 1:
        raise DataError(
            f"The plot is of one subject, but `newdata` has {len(cohort.ids)} values of `{model.spec.id}`."
        )
    landmark, first = (
        float(cohort.outcomes.exit[0]),
        min(one.time.min(initial=cohort.outcomes.entry[0]) for one in cohort.responses),
    )
    reach = (
        max(model.last_exit - landmark, (model.last_exit - model.origin) / 10) if horizon is None else horizon
    )
    future = target_times(histories, None, np.linspace(0, reach, 31))
    past = np.linspace(first, landmark, 41)[None]
    paths, markers = predict_table(marker_columns, estimates, histories, past, Band("subject"), Pool(1)), {}
    for marker, records in zip(model.regressions, cohort.responses, strict=True):
        visits = pd.DataFrame({"time": records.time, "value": observed_values(marker, cohort, records)})
        markers[marker.spec.response.label] = visits, paths[paths.marker == marker.name]
    return (
        markers,
        predict_table(risk_columns, estimates, histories, future, band, Pool(1)),
        model.spec.time,
        f"{model.spec.id} {cohort.ids[0]}",
    )
