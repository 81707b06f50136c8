"""Every subject and row is used, or is in `dropped` with a reason that the tables bear out."""

import re

import numpy as np

_IN_MARKER_TABLE = r" in `data\['\w+'\]`"


def _missing(tables, line, name):
    """A grouping factor such as `centre:id` is missing if any of its columns is."""
    if line.what == "row":
        return tables.data.loc[line.row, name.split(":")].isna().any()
    return all(_rows_of(table, line.id)[name].isna().all() for table in tables if name in table)


def _after_the_exit(tables, line):
    outcomes = _rows_of(list(tables)[-1], line.id)
    exit = outcomes.right.fillna(outcomes.left) if "right" in outcomes else outcomes.exit
    return tables.data.time[line.row] > exit.max()


#: For each reason that a fit may give, whether it is true, as function(tables, line of `dropped`, *names).
REASONS = {
    r"`([\w:]+)` is missing(?: at a visit of `\w+`| in `data`)?": _missing,
    r"the visit is after the exit": _after_the_exit,
    r"the id is not in `event_data`": lambda tables, line: _rows_of(tables.event_data, line.id).empty,
    r"its weight `(\w+)` is zero": lambda tables, line, name: all(
        (_rows_of(table, line.id)[name] == 0).all() for table in tables
    ),
}


def is_among(ids, some):
    """Unlike `isin`, this keeps tuples whole and large integers exact."""
    wanted = set(some)
    return np.array([one in wanted for one in ids], dtype=bool)


def _rows_of(table, subject):
    return table[is_among(table.id, [subject])]


def _is_true(tables, line):
    if line.what == "subject" and all(_rows_of(table, line.id).empty for table in tables):
        return False
    for pattern, check in REASONS.items():
        if found := re.fullmatch(pattern, re.sub(_IN_MARKER_TABLE, "", line.reason)):
            return check(tables, line, *found.groups())
    return False


def used_rows(case, fit, response):
    """The rows of `data` that `dropped` does not deny this response."""
    data = case.plan.as_given(case.tables.data)
    data = data[response.name] if case.plan.marker_tables else data
    dropped = fit.dropped
    others = [one.name for one in case.plan.responses if one is not response]
    its_own = np.array(
        [not any(other in reason for other in others) for reason in dropped.reason], dtype=bool
    )
    rows = dropped.row[(dropped.what == "row") & its_own]
    return data[~data.index.isin(rows) & ~is_among(data.id, dropped.id[dropped.what == "subject"])]


def _count_subjects(case, fit):
    if not case.plan.joint:
        used = used_rows(case, fit, case.plan.first)
        return used["centre" if "centre" in used else "id"].nunique()
    dropped = fit.dropped
    everyone = set(list(case.tables)[-1].id.dropna())
    return len(everyone - set(dropped.id[dropped.what == "subject"]))


def faults(case, fit):
    for line in fit.dropped.itertuples():
        if not _is_true(case.tables, line):
            which = line.row if line.what == "row" else line.id
            yield f"{line.what} {which} was dropped, but not because {line.reason}"
            break
    responses = sum(len(used_rows(case, fit, response)) for response in case.plan.responses)
    if fit.nobs != responses:
        yield f"{fit.nobs} responses were used, but {responses} are not in `dropped`"
    if fit.n_subjects != (subjects := _count_subjects(case, fit)):
        yield f"{fit.n_subjects} subjects were used, but {subjects} are not in `dropped`"
