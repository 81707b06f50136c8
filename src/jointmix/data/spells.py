"""From a row a subject, with a time and a status for each event, to start/stop rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jointmix.arrays import Array, Mask
from jointmix.data.table import Table
from jointmix.errors import DataError, DataWarning, FormulaError, first_few, warn

_OUR_COLUMNS = ("start", "stop", "during", "after")


def _refuse(bad: Mask, ids: Array, problem: str, remedy: str) -> None:
    if bad.any():
        raise DataError(f"{problem} for id {first_few(ids[bad])}. {remedy}")


def _read_event(table: Table, columns: Any, ids: Array) -> tuple[Array, Mask]:
    """Its times, and whether it happened. With no status, it did wherever it has a time."""
    names = [columns] if isinstance(columns, str) else list(columns)
    if not 1 <= len(names) <= 2:
        raise FormulaError(f"Each event needs a time column, or the pair (time, status), not {columns!r}.")
    time = table.numbers(names[0], "a time")
    if len(names) == 1:
        return time, ~np.isnan(time)
    status = table.numbers(names[1], "a status")
    _refuse(
        ~np.isin(status, (0, 1)),
        ids,
        f"The status `{names[1]}` is not 0 or 1",
        "Correct it; for a coding of 1 and 2, subtract one.",
    )
    _refuse(np.isnan(time) & (status == 1), ids, f"The time `{names[0]}` is missing", "Fill it in.")
    return time, status == 1


def spells(
    data: Any,
    events: Mapping[str, str | Sequence[str]],
    id: str,
    *,
    terminal: str | Sequence[str] | None = None,
    initial: str = "start",
    entry: str | None = None,
    exit: str | None = None,
    tie: float | None = None,
) -> pd.DataFrame:
    """Start/stop rows, with the state `during` and `after` each, and the subject's other columns.

    Parameters
    ----------
    data
        A row a subject.
    events
        For each state, the columns (time, status) of entering it; or a time alone, blank if it was never
        entered.
    id
        The column of subjects.
    terminal
        The states that end follow-up; by default the last.
    initial
        The state in which everyone begins.
    entry
        The column with the start of follow-up; by default that is zero.
    exit
        The column with its end, for those who reach no terminal state; by default their latest time.
    tie
        Where two events are at one time, how much earlier the one that is listed first took place. Without it
        they are refused.

    Examples
    --------
    >>> spells(wide, {"ill": ("ill_time", "ill"), "dead": ("time", "died")}, "id", initial="well")
    """
    table = Table(data)
    states = [str(state) for state in events]
    ends = states[-1:] if terminal is None else [terminal] if isinstance(terminal, str) else list(terminal)
    if not states or initial in states or not set(ends) <= set(states):
        raise FormulaError("`events` must name the states after `initial`, and `terminal` some of those.")
    if tie is not None and not 0 < tie < np.inf:
        raise FormulaError(f"`tie` must be a small positive time, not {tie!r}.")
    if taken := [name for name in _OUR_COLUMNS if name in table]:
        raise DataError(f"`data` already has a column `{taken[0]}`, which the rows need. Rename it.")
    keys = table.keys(id)
    if (keys.codes < 0).any():
        raise DataError(f"`{id}` is missing in {table.rows(keys.codes < 0)}.")
    ids = keys.levels[keys.codes]
    _refuse(
        np.bincount(keys.codes)[keys.codes] > 1, ids, "`data` has several rows", "It must have one a subject."
    )
    times, happened = map(
        np.column_stack, zip(*(_read_event(table, one, ids) for one in events.values()), strict=True)
    )
    first = table.numbers(entry, "a time") if entry else np.zeros(len(ids))
    last = table.numbers(exit, "a time") if exit else np.fmax.reduce(times, axis=1)
    is_end = np.isin(states, ends)
    when = np.where(happened, times, np.inf)
    ended = when[:, is_end].min(axis=1, initial=np.inf)
    last = np.where(np.isfinite(ended), ended, last)
    if not exit and all(isinstance(one, str) for one in events.values()):
        _refuse(
            np.isinf(ended),
            ids,
            "The end of follow-up is not known",
            "Give `exit`, or a status for an event.",
        )
    _refuse(~np.isfinite(first + last), ids, "The start or the end of follow-up is missing", "Fill it in.")
    _refuse(
        (happened & (when > last[:, None])).any(axis=1),
        ids,
        "An event is after the end of follow-up",
        "Correct its time; or if the last event listed does not end follow-up, give `terminal`.",
    )

    if (unseen := (~happened & (times < np.fmin(last, when.min(axis=1))[:, None])).any(axis=1)).any():
        warn(
            f"An event is censored before the end of follow-up for id {first_few(ids[unseen])}. The rows "
            "take it not to have happened until that end; if that is not known, censor the other events at "
            "its time.",
            DataWarning,
        )

    # A censoring is one more column, which leaves the state as it is.
    when = np.column_stack(
        [when, np.where(np.isinf(ended) & ~(when == last[:, None]).any(axis=1), last, np.inf)]
    )
    order = np.argsort(when, axis=1, kind="stable")
    when = np.take_along_axis(when, order, axis=1)
    for rank in reversed(range(when.shape[1] - 1)):
        tied = np.isfinite(when[:, rank]) & (when[:, rank] >= when[:, rank + 1])
        _refuse(
            tied & (tie is None),
            ids,
            "Two events are at one time",
            "Correct them, or give `tie`, such as half a day.",
        )
        when[tied, rank] = when[tied, rank + 1] - (tie or 0)
    subject, place = np.nonzero(np.isfinite(when))
    start = np.where(place > 0, when[subject, place - 1], first[subject])
    stop = when[subject, place]
    entered = order[subject, place]
    _refuse(
        (stop < start) | ((stop == start) & (entered < len(states))),
        ids[subject],
        "An event is at or before the start of follow-up",
        "Correct its time.",
    )
    names = np.array([*states, initial], dtype=object)
    during = names[np.where(place > 0, order[subject, place - 1], -1)]
    _refuse(
        np.isin(during, ends),
        ids[subject],
        "An event follows a terminal one",
        "Correct it, or list the terminal states last.",
    )
    after = np.where(entered < len(states), names[entered], during)
    rows = (
        pd.DataFrame({name: table.series(name).array for name in table.names})
        .iloc[subject]
        .reset_index(drop=True)
    )
    return rows.assign(**dict(zip(_OUR_COLUMNS, (start, stop, during, after), strict=True)))
