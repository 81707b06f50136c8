"""`cross_validate` and `evaluate_risks`."""

from collections.abc import Mapping, Sequence
from typing import Any

from jointmix.api.joint import joint
from jointmix.api.results import Evaluation
from jointmix.estimation.pool import serial_blas
from jointmix.inference.freedom import critical_value
from jointmix.prediction.outside import score_risks
from jointmix.prediction.scoring import read_grid, score_folds


@serial_blas()
def cross_validate(
    markers: str | Sequence[str] | Mapping[str, str],
    event: str | Mapping[str, str],
    data: Any,
    time: str,
    *,
    landmark: Any,
    horizon: Any,
    folds: int = 5,
    seed: int = 0,
    confidence: float = 0.95,
    **options: Any,
) -> Evaluation:
    """As `evaluate`, with each subject's risk from a fit to the other folds.

    The AUC, its curve and the calibration groups rank subjects within their fold.
    `options` are those of `joint`.
    """
    grid = read_grid(landmark, horizon)
    critical_value(confidence)
    training = joint(markers, event, data, time, seed=seed, **options)._training("cross_validate")
    table: Evaluation = Evaluation.of(
        score_folds(training, *grid, folds, seed), training.study.weight_type == "sampling", confidence
    )
    return table


def evaluate_risks(
    risk: Any,
    time: Any,
    status: Any,
    *,
    landmark: float,
    horizon: float,
    cause: Any = 1,
    censored: Any = None,
    ids: Any = None,
    confidence: float = 0.95,
) -> Evaluation:
    """The same measures for any model's risks of `cause` within `horizon` of `landmark`.

    Each has one value a subject, and Series are matched by their index. A status of 0 means censored,
    unless `censored` names other codes or labels; all the rest are competing events.
    With `ids` as in the data of a joint model, `difference` can pair the two evaluations.
    """
    table: Evaluation = Evaluation.of(
        [score_risks(risk, time, status, landmark, horizon, cause, censored, ids)], False, confidence
    )
    return table
