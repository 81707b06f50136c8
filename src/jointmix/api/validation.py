"""`cross_validate` and `evaluate_risks`."""

from collections.abc import Mapping, Sequence
from typing import Any

from jointmix.api.joint import joint
from jointmix.api.results import Evaluation
from jointmix.estimation.pool import serial_blas
from jointmix.inference.freedom import critical_value
from jointmix.prediction.outside import score_risks
from jointmix.prediction.scoring import read_windows, score_folds


@serial_blas()
def cross_validate(
    markers: str | Sequence[str] | Mapping[str, str],
    event: str | Mapping[str, str],
    data: Any,
    time: str,
    *,
    landmark: Any,
    horizon: Any,
    integrated: bool = False,
    folds: int = 5,
    seed: int = 0,
    confidence: float = 0.95,
    **options: Any,
) -> Evaluation:
    """As `evaluate`, with each subject's risk from a fit to the other folds.

    The AUC, its curve, the calibration slope and the calibration groups compare subjects within their fold.

    Parameters
    ----------
    markers
        The markers' formulas, as in `joint`.
    event
        The event's formula, or a mapping with one for each cause.
    data
        The table of visits, or a mapping from each marker's name to its own.
    time
        The column with the time of each visit.
    landmark
        The time at which risks are predicted, or a list of them.
    horizon
        How far they look ahead of the landmark, or a list.
    integrated
        Whether to add the integrated Brier score, which takes five predictions for each horizon.
    folds
        How many parts the subjects are divided into. Clusters and centres stay whole.
    seed
        Of the division into folds, and of the fit.
    confidence
        The level of the intervals.
    **options
        Any other arguments of `joint`.
    """
    windows = read_windows(landmark, horizon, integrated)
    critical_value(confidence)
    training = joint(markers, event, data, time, seed=seed, **options)._training("cross_validate")
    table: Evaluation = Evaluation.of(
        score_folds(training, windows, folds, seed), training.study.weight_type == "sampling", confidence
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

    `risk`, `time`, `status` and `ids` each have one value a subject. Series are matched by their index.

    Parameters
    ----------
    risk
        The predicted probability of the event within the window, given survival to the landmark.
    time
        When follow-up ended, on the landmark's clock.
    status
        How it ended. All that are neither `cause` nor `censored` are competing events.
    landmark
        The time at which the risks were predicted. Only those who are followed beyond it are scored.
    horizon
        How far the risks look ahead of the landmark.
    cause
        The event's code or label, or a list of them.
    censored
        The code or label of the censored, or a list of them; by default 0. `[]` says that nobody is.
    ids
        As in the data of a joint model, so that `difference` can pair the two evaluations.
    confidence
        The level of the intervals.
    """
    table: Evaluation = Evaluation.of(
        [score_risks(risk, time, status, landmark, horizon, cause, censored, ids)], False, confidence
    )
    return table
