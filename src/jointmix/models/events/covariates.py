"""Each subject's covariates at any time, from the visits or from start/stop rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jointmix.arrays import Array, run_starts
from jointmix.data.columns import Column, Labels, comparable, concatenate, decoded, is_missing, stacked, take
from jointmix.data.records import ROUNDING, Records, sorted_rows, with_blanks
from jointmix.errors import DataError, first_few, spelled
from jointmix.formula.expression import Expression
from jointmix.models.events.sources import Source, constant, holding


def _column_and_source(name: str, sources: Sequence[Source], n_subjects: int) -> tuple[Column, Source]:
    """From the first source. A subject with no row there gets it from the other."""
    source = sources[0]
    if len(sources) == 1:
        return source.columns[name], source
    other = sources[1]
    absent = np.append(np.bincount(source.subject + 1, minlength=n_subjects + 1)[1:] == 0, False)
    if not absent.any():
        return source.columns[name], source
    subject = np.append(source.subject, np.where(absent[other.subject], other.subject, -1))
    column = concatenate([source.columns[name], other.columns[name]])
    return column, source._replace(subject=subject, time=np.append(source.time, other.time))


def _completed(name: str, values: Column, source: Source, ids: Array, remedy: str) -> Column:
    """A constant is the same whenever it was written down, so a visit after the exit may supply it."""
    blank = is_missing(values)
    if source.owner is None or not blank.any():
        return values
    subject = np.where(np.append(blank, False)[source.owner], source.owner, -1)
    found = constant(name, source.columns[name], source._replace(subject=subject), ids, remedy)
    return concatenate([values, found])[np.arange(len(ids)) + len(ids) * blank]


def _why_no_steps(name: str, absent: Array, source: Source) -> dict[str, Array]:
    """The subjects who have no value to carry, by the reason."""
    if not absent.any():
        return {}
    owner = source.subject if source.owner is None else source.owner
    written = np.isin(np.arange(len(absent)), owner[~is_missing(source.columns[name])])
    return {
        f"`{name}` is missing": absent & ~written,
        f"`{name}` has no value at a known time of follow-up": absent & written,
    }


def merge_lacking(*parts: Mapping[str, Array]) -> dict[str, Array]:
    merged: dict[str, Array] = {}
    for part in parts:
        for reason, absent in part.items():
            merged[reason] = absent | merged.get(reason, False)
    return merged


def _steps(key: str, column: Column, source: Source, ids: Array, one_at_a_time: bool) -> Records:
    """The rows at which the column takes a new value."""
    rows = sorted_rows(
        source.subject, source.time, (source.subject >= 0) & ~np.isnan(source.time) & ~is_missing(column)
    )
    fresh = run_starts(source.subject[rows], comparable(column)[rows])
    if one_at_a_time and (tied := fresh & ~run_starts(source.subject[rows], source.time[rows])).any():
        raise DataError(
            f"`{key}` has different values at one time for id {first_few(ids[source.subject[rows[tied]]])}, "
            "so it is not clear which holds afterwards. Keep one, or give the visits different times."
        )
    return Records.of(source.subject, len(ids), source.time, {key: column}, rows[fresh])


@dataclass(frozen=True)
class Covariates:
    constants: Mapping[str, Column]
    steps: Mapping[str, Records]

    def take(self, subjects: Array | slice) -> "Covariates":
        return Covariates(
            take(self.constants, subjects), {key: steps.take(subjects) for key, steps in self.steps.items()}
        )

    @classmethod
    def joined(cls, parts: Sequence["Covariates"]) -> "Covariates":
        steps = {key: Records.joined([part.steps[key] for part in parts]) for key in parts[0].steps}
        return cls(stacked([part.constants for part in parts]), steps)

    def with_constants(self, constants: Mapping[str, Column]) -> "Covariates":
        steps = {key: own for key, own in self.steps.items() if key not in constants}
        return Covariates({**self.constants, **constants}, steps)

    def at(
        self, keys: Iterable[str], clock: str, subject: Array, time: Array, inclusive: bool = False
    ) -> dict[str, Column]:
        """The values in force just before each time, or if `inclusive`, at it.

        A first value also holds earlier.
        """
        columns: dict[str, Column] = {}
        for key in keys:
            if key == clock:
                columns[key] = time
            elif key in self.constants:
                columns[key] = self.constants[key][subject]
            else:
                steps = self.steps[key]
                rows = np.where(steps.counts[subject] > 0, steps.latest(subject, time.real, inclusive), -1)
                columns[key] = with_blanks(steps.columns[key], rows)
        return columns


def read_covariates(
    variables: Mapping[str, Expression],
    sources: Sequence[Source],
    ids: Array,
    clock: str,
    for_event: bool,
    followed: Collection[str],
) -> tuple[Covariates, dict[str, Array]]:
    """The covariates; and by the reason, which subjects lack one. The hazard needs those `followed`."""
    constants = {}
    steps = {}
    lacking = []
    for key, variable in variables.items():
        name = variable.value
        if key == clock:
            continue
        # `event_data` often keeps the first visit's columns, which must not hide the later values.
        preferred = sources[::-1] if variable.carried and for_event else sources
        order = [source.stating(name) for source in holding(name, preferred)]
        column, source = _column_and_source(name, order, len(ids))
        if variable.carried or (for_event and source.intervals):
            # Start/stop rows have their own order.
            one_at_a_time = (
                variable.carried and key in followed and not (source.intervals and source.complete)
            )
            steps[key] = _steps(key, column, source, ids, one_at_a_time)
            wanted = source.subject.copy()
            wanted[source.unused.get(key, slice(0))] = -1
            needed = np.isin(np.arange(len(ids)), wanted) | (key not in source.unused)
            lacking.append(_why_no_steps(name, (steps[key].counts == 0) & needed, order[0]))
            if source.complete and not variable.carried:
                blank_rows = np.isin(np.arange(len(ids)), wanted[is_missing(column)])
                lacking.append({f"`{name}` is missing": blank_rows})
            continue
        remedy = (
            f"Make it a marker and write value({spelled(name)}), write carry({spelled(name)}) "
            "for its last value, or give start/stop rows."
            if for_event
            else f"If it is a function of `{clock}`, write that function in the formula. "
            f"To carry its last value forward between visits, write carry({spelled(name)})."
        )
        values = constant(name, column, source, ids, remedy)
        constants[key] = _completed(name, values, order[0], ids, remedy)
        lacking.append({f"`{name}` is missing": is_missing(constants[key])})
    return Covariates(constants, steps), merge_lacking(*lacking)


def check_agreement(first: Covariates, second: Covariates, ids: Array) -> None:
    """The markers read a column from `data` and the hazards from `event_data`, if both have it."""
    for key in first.constants.keys() & second.constants.keys():
        pair = [first.constants[key], second.constants[key]]
        both = concatenate(pair if all(isinstance(one, Labels) for one in pair) else list(map(decoded, pair)))
        mine, theirs = np.split(comparable(both).astype(float), 2)
        # One of the files may have been saved with fewer digits.
        finite = mine[np.isfinite(mine)]
        slack = 0 if isinstance(both, Labels) or not len(finite) else 0.01 * finite.std()
        differing = ~np.isclose(mine, theirs, ROUNDING, slack) & ~is_missing(both).reshape(2, -1).any(axis=0)
        if differing.any():
            raise DataError(
                f"`{key}` differs between `data` and `event_data` for id {first_few(ids[differing])}. "
                "Keep it in one table, or give the two columns different names."
            )
