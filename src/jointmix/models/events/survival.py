"""`Surv(...)`: when each subject was at risk, and how that ended."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jointmix.arrays import Array, run_starts
from jointmix.data.columns import Columns, Labels, decoded, is_missing
from jointmix.data.records import Records, sorted_rows
from jointmix.errors import DataError, FormulaError, first_few
from jointmix.formula.expression import LOGICAL, Expression, numbers_of
from jointmix.formula.parse import Formula
from jointmix.models.events.episodes import NO_EVENT, Outcomes, episodes_from, joins, with_states
from jointmix.models.events.moves import Moves

_FORMS = (
    "`Surv(exit, status)`, `Surv(entry, exit, status)`, `Surv(left, right, type='interval')` or "
    "`Surv(time, time2, event, type='interval')`"
)
#: R's codes for `Surv(time, time2, event, type='interval')`.
RIGHT_CENSORED, EXACT, LEFT_CENSORED, IN_INTERVAL = range(4)
_INTERVAL_CODES = "0 right-censored, 1 exact, 2 left-censored, 3 in an interval"


@dataclass(frozen=True)
class Survival:
    """With `right`, the event lies between `time` and it; or with `codes` too, where R's codes put it."""

    time: Expression
    status: Expression | None
    entry: Expression | None
    right: Expression | None
    codes: Expression | None = None

    @classmethod
    def of(cls, formula: Formula) -> "Survival":
        call = formula.response
        if call is None or call.operation != "Surv":
            raise FormulaError(f"The left side of `{formula.text}` must be {_FORMS}.")
        named, given = dict(call.keywords), list(call.arguments)
        given += [named.pop(name) for name in ("time", "time2") if name in named]
        kind = named.pop("type").value if "type" in named else "right"
        interval = kind in ("interval", "interval2")
        if kind == "interval" and len(given) == 3 and "event" not in named:
            named["event"] = given.pop()
        # A comparison says who had the event, and is never one of R's codes.
        coded = kind == "interval" and "event" in named and named["event"].operation not in LOGICAL
        codes = named.pop("event") if coded else None
        status = named.pop("status", None) or named.pop("event", None)
        entry = named.pop("entry", None)
        if not interval and status is None and len(given) > 1:
            status = given.pop()
        if not interval and entry is None and len(given) == 2:
            entry = given.pop(0)
        if named or len(given) != 1 + interval or not (interval or kind in ("right", "counting")):
            raise FormulaError(f"Cannot read `{call.label}`. Write {_FORMS}.")
        survival = cls(given[0], status, entry, given[1] if interval else None, codes)
        for part in survival.parts:
            part.check_functions()
            if part.learns or any(variable.carried for variable in part.variables.values()):
                raise FormulaError(f"`{part.label}` cannot be used inside `Surv()`.")
        return survival

    @property
    def parts(self) -> list[Expression]:
        parts = (self.time, self.status, self.entry, self.right, self.codes)
        return [part for part in parts if part is not None]


def _refuse(bad: Array, ids: Array, problem: str, remedy: str) -> None:
    if bad.any():
        raise DataError(f"{problem} for id {first_few(ids[bad])}. {remedy}")


def _numbers(expression: Expression, columns: Columns, n_rows: int) -> Array:
    """NaN wherever one of its columns is missing, which a comparison would hide."""
    value = decoded(expression.evaluate(columns, {}, learn=True))
    if isinstance(value, Labels):
        raise DataError(
            f"`{expression.label}` must be numbers in `Surv()`, but holds "
            f"{first_few(map(repr, value.levels.tolist()))}. For a status, write a comparison such as "
            f"`{expression.written} == {value.levels.tolist()[-1]!r}`."
        )
    missing = np.any(
        [np.zeros(n_rows, dtype=bool), *(is_missing(columns[key]) for key in expression.variables)], axis=0
    )
    return np.where(missing, np.nan, numbers_of(value, n_rows))


def censoring_codes(
    survivals: Sequence[Survival], columns: Columns, n_rows: int, from_one: Collection[str]
) -> dict[str, int]:
    """The code for no event, of each status whose values show it. As in R, it is 1 if they are 1 and 2.

    Ones alone are all events, unless the status is among those known to count `from_one`.
    """
    codes = {}
    for survival in survivals:
        if (status := survival.status) is None or survival.right is not None:
            continue
        values = _numbers(status, columns, n_rows)
        if (values == 0).any():
            codes[status.label] = 0
        elif status.label in from_one or (values == 2).any():
            codes[status.label] = 1
    return codes


def _check_status(survival: Survival, status: Array, censored: int, ids: Array) -> None:
    assert survival.status is not None
    other = ~np.isnan(status) & (status != censored) & (status != censored + 1)
    if not other.any():
        return
    found = np.unique(status[~np.isnan(status)])
    label, written = survival.status.label, survival.status.written
    comparison = f"{written} == {found[-1]:.15g}"
    remedy = f"Say which code is the event, as in `{comparison}`."
    ends = (survival.time, survival.right) if survival.right else (survival.entry, survival.time)
    if ends[0] and ends[1] and np.isin(found, range(IN_INTERVAL + 1)).all():
        entry = f", entry={survival.entry.written}" if survival.entry and survival.right else ""
        remedy = (
            f"If these are R's interval codes ({_INTERVAL_CODES}), write "
            f"`Surv({ends[0].written}, {ends[1].written}, {written}, type='interval'{entry})`. "
            f"If they are causes, say which is the event, as in `{comparison}`."
        )
    allowed = "0 or 1" if survival.right else "coded 0/1 or 1/2"
    raise DataError(
        f"The status `{label}` must be {allowed}, but holds {first_few(f'{code:g}' for code in found)} "
        f"(see id {first_few(ids[other & (status == status[other].max())])}). {remedy}"
    )


def _statuses(
    survivals: Sequence[Survival], columns: Columns, ids: Array, censored: Mapping[str, int]
) -> list[Array | None]:
    """For each cause that has a status: one for the event, zero for none, or NaN."""
    statuses: list[Array | None] = []
    for survival in survivals:
        status = None
        if survival.status is not None:
            label = survival.status.label
            status = _numbers(survival.status, columns, len(ids))
            _check_status(survival, status, censored.get(label, 0), ids)
            status = status - censored.get(label, 0)
        statuses.append(status)
    return statuses


def _coded_ends(survival: Survival, columns: Columns, ids: Array) -> tuple[Array, Array]:
    """The left and right ends that R's interval codes stand for; NaN where there is none."""
    assert survival.right is not None
    assert survival.codes is not None
    time, second, codes = (
        _numbers(part, columns, len(ids)) for part in (survival.time, survival.right, survival.codes)
    )
    label = survival.codes.label
    both = f"{survival.time.written}, {survival.right.written}"
    _refuse(
        ~np.isin(codes, range(IN_INTERVAL + 1)),
        ids,
        f"`{label}` is missing, or is not one of R's interval codes ({_INTERVAL_CODES}),",
        "Correct it.",
    )
    if not (codes > EXACT).any():
        status = survival.codes.written
        entry = f", entry={survival.entry.written}" if survival.entry else ""
        _refuse(
            (codes == EXACT) & np.isfinite(second) & (second > time),
            ids,
            f"`{label}` is 1, which in R's codes is an event exactly at `{survival.time.label}`, but "
            f"`{survival.right.label}` is later",
            f"If the event lies between the two, write `Surv({both}, type='interval', status={status}"
            f"{entry})`. If it is exact, write `Surv({survival.time.written}, {status}{entry})`.",
        )
    _refuse(
        (codes == IN_INTERVAL) & np.isnan(second),
        ids,
        f"`{label}` marks an interval, but `{survival.right.label}` is missing",
        "Give the interval's end.",
    )
    left = np.where(codes == LEFT_CENSORED, np.nan, time)
    return left, np.select([codes == RIGHT_CENSORED, codes == IN_INTERVAL], [np.nan, second], time)


def _causes(
    survivals: Sequence[Survival],
    statuses: Sequence[Array | None],
    ids: Array,
    possible: Array,
    at_risk: Array,
) -> Array:
    """`at_risk` has, for each cause, the rows that are in the state which it leaves."""
    cause = np.full(len(ids), NO_EVENT)
    for index, (survival, status) in enumerate(zip(survivals, statuses, strict=True)):
        happened = possible
        if survival.status is not None and status is not None:
            label = survival.status.label
            _refuse(
                np.isnan(status) & possible & at_risk[index],
                ids,
                f"The status `{label}` is missing",
                "Fill it in or remove the subject.",
            )
            happened = (status == 1) & at_risk[index]
            _refuse(
                happened & ~possible,
                ids,
                f"`{label}` marks an event with no right end",
                "Give the interval's end.",
            )
        _refuse(
            happened & (cause >= 0),
            ids,
            "Two causes are marked at once",
            "A row can end in one event only.",
        )
        cause[happened] = index
    return cause


def _row_outcomes(
    survivals: Sequence[Survival],
    columns: Columns,
    ids: Array,
    origin: float | None,
    censored: Mapping[str, int],
    moves: Moves,
    states: Array,
) -> Outcomes:
    survival = survivals[0]
    n_rows = len(ids)
    if len({one.codes for one in survivals}) > 1:
        raise FormulaError(
            "Competing causes must have the same interval codes, and differ only in `status=`."
        )
    # Codes of another kind also make the times look wrong, so they are named first.
    statuses = _statuses(survivals, columns, ids, censored)
    entry = np.full(n_rows, origin or 0.0)
    time = _numbers(survival.time, columns, n_rows)
    if survival.entry is not None:
        entry = _numbers(survival.entry, columns, n_rows)
        _refuse(
            ~np.isfinite(entry),
            ids,
            f"The entry time `{survival.entry.label}` is missing or infinite",
            "Fill it in.",
        )
        if origin is not None:
            _refuse(
                entry < origin,
                ids,
                f"`{survival.entry.label}` is before origin={origin:g}",
                "Lower `origin`.",
            )
    right = time
    if survival.right is not None:
        right = _numbers(survival.right, columns, n_rows)
        if survival.codes is not None:
            time, right = _coded_ends(survival, columns, ids)
        no_left = np.isnan(time) | np.isneginf(time) | ((time == 0) & (entry > 0))
        time = np.where(np.isfinite(right) & no_left, entry, time)
        _refuse(
            right < time,
            ids,
            f"`{survival.right.label}` is before `{survival.time.label}`",
            "Correct the interval.",
        )
    label = survival.time.label
    _refuse(
        ~np.isfinite(time),
        ids,
        f"The time `{label}` is missing or infinite",
        "Fill it in or remove the subject.",
    )
    start = (
        f"before the entry time `{survival.entry.label}`"
        if survival.entry
        else "before `origin`"
        if origin
        else "negative"
    )
    _refuse(time < entry, ids, f"The time `{label}` is {start}", "Correct it or remove the subject.")
    cause = _causes(survivals, statuses, ids, np.isfinite(right), moves.graph.leaves[:, None] == states)
    if moves.state:
        moves.check_marked([np.asarray(status == 1) for status in statuses], states, cause, ids)
    return Outcomes(entry, time, np.where(cause >= 0, right, time), cause)


def check_overlaps(episodes: Records, ids: Array) -> None:
    subject, stop, start = joins(episodes)
    remedy = (
        "Each row must start at or after the previous one's stop: one row a spell, on one running clock. If "
        "these ids are groups of subjects, as centres are, name the subjects' own column as `id`."
    )
    _refuse(start < stop, ids[subject], "Start/stop rows overlap", remedy)


def read_episodes(
    survivals: Sequence[Survival],
    columns: Columns,
    subject: Array,
    ids: Array,
    origin: float | None,
    censored: Mapping[str, int],
    moves: Moves,
) -> Records:
    """From rows that each belong to a subject."""
    owners = ids[subject]
    states = (
        moves.states(columns[moves.state], owners) if moves.state else np.zeros(len(subject), dtype=np.int64)
    )
    rows = _row_outcomes(survivals, columns, owners, origin, censored, moves, states)
    order = sorted_rows(subject, rows.entry, np.ones(len(subject), dtype=bool))
    if len(subject) > len(ids):
        order = np.lexsort((rows.exit, rows.entry, subject))
    episodes = episodes_from(subject, len(ids), rows, order)
    later = ~run_starts(episodes.subject)
    if survivals[0].entry is None:
        remedy = "Keep one row a subject, or write `Surv(start, stop, status)` for start/stop rows."
        _refuse(later, owners[order], "The events' table has more than one row", remedy)
    check_overlaps(episodes, ids)
    # Rounding must not put the next row's covariates in force at an event.
    episodes.time[later] = joins(episodes)[2]
    episodes = with_states(episodes, states[order]) if moves.go_on else episodes
    moves.check_path(episodes, ids)
    return episodes
