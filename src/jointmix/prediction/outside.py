"""Another model's risks, with the times and status that followed, as the user gives them."""

from typing import Any

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.errors import DataError, FormulaError, first_few
from jointmix.prediction.metrics import CENSORED, EVENT, OTHER_EVENT, Scored
from jointmix.prediction.scoring import read_windows


def _aligned(*columns: Any) -> list[Any]:
    """Series are matched by their index. Anything else has only an order, which must not be in doubt."""
    indexes = [column.index for column in columns if isinstance(column, pd.Series)]
    if all(index.equals(indexes[0]) for index in indexes):
        return list(columns)
    same_labels = all(index.is_unique and set(index) == set(indexes[0]) for index in indexes)
    if not same_labels or len(indexes) < sum(column is not None for column in columns):
        raise DataError(
            "The indexes of `risk`, `time`, `status` and `ids` differ, so their subjects cannot be matched. "
            "Index them all by id, or pass arrays in one order."
        )
    return [None if column is None else column.loc[indexes[0]] for column in columns]


def _as_list(given: Any) -> list[Any]:
    return list(given) if pd.api.types.is_list_like(given) else [given]


def _matches(levels: list[Any], given: Any) -> Array:
    """Which levels are the given value or in the given list. A value label also answers to its code."""
    wanted = _as_list(given)
    return np.array([level in wanted or getattr(level, "code", level) in wanted for level in levels], bool)


def _read_status(status: Array, cause: Any, censored: Any) -> Array:
    """Codes other than 0 and 1 have no agreed meaning, so nothing is guessed."""
    codes, found = pd.factorize(status, sort=status.dtype != object)
    if (codes < 0).any():
        raise DataError("`status` has missing values. Fill them in or remove those subjects.")
    levels = found.tolist()
    values = [getattr(level, "code", level) for level in levels]
    numeric = not any(isinstance(value, str) for value in values)
    held = f"`status` holds {first_few(map(repr, levels), 8)}"
    is_event = _matches(levels, cause)
    is_censored = _matches(levels, 0 if censored is None else censored)
    if censored is None and not is_censored.any() and not is_event.all():
        raise DataError(
            f"{held}, and no 0 for the censored. Name the event with `cause` and the censored with "
            "`censored`: for R's 1 and 2, `cause=2, censored=1`. If nobody is censored, pass `censored=[]`."
        )
    if censored is None and numeric and any(value < 0 or value % 1 for value in values):
        raise DataError(f"{held}, but codes are 0 for the censored and 1, 2, ... for events.")
    if (is_event & is_censored).any():
        raise DataError(f"`cause={cause!r}` is also the status of the censored. Name theirs with `censored`.")
    # A sample may lack a status, but if it has an unnamed one, that is more likely what was meant.
    if not (is_event | is_censored).all():
        for option, given in (("cause", cause), ("censored", [] if censored is None else censored)):
            if absent := [one for one in _as_list(given) if not _matches(levels, one).any()]:
                raise DataError(f"{held}, but not `{option}={absent[0]!r}`. Name only what it holds.")
    return np.select([is_censored[codes], is_event[codes]], [CENSORED, EVENT], OTHER_EVENT)


def score_risks(
    risk: Any, time: Any, status: Any, landmark: float, horizon: float, cause: Any, censored: Any, ids: Any
) -> Scored:
    landmarks, horizons, _ = read_windows(landmark, horizon)
    if len(landmarks) + len(horizons) > 2:
        raise FormulaError("One set of risks belongs to one landmark and one horizon.")
    risk, time, status, ids = _aligned(risk, time, status, ids)
    risks = np.asarray(risk, dtype=float)
    times = np.asarray(time, dtype=float)
    codes = np.asarray(status)
    names = np.arange(times.size) if ids is None else np.asarray(ids)
    if not (risks.ndim == 1 and risks.shape == times.shape == codes.shape == names.shape):
        raise DataError("`risk`, `time`, `status` and `ids` must each have one value a subject.")
    if np.isnan(times).any():
        raise DataError("`time` has missing values. Fill them in or remove those subjects.")
    coded = _read_status(codes, cause, censored)
    alive = times > landmarks[0]
    if (bad := alive & ~((risks >= 0) & (risks <= 1))).any():
        raise DataError(
            f"The risk is missing or outside 0 to 1 for {'subject' if ids is None else 'id'} "
            f"{first_few(names[bad])}."
        )
    ones = np.ones(alive.sum())
    return Scored(
        "event",
        float(landmarks[0]),
        float(horizons[0]),
        ids=names[alive],
        risk=risks[alive],
        time=times[alive],
        status=coded[alive],
        weights=ones,
        share=ones,
        first=ones > 0,
        fold=np.zeros(len(ones), dtype=int),
    )
