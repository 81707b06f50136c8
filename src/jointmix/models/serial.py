"""The series of a submodel's rows: their checks, and where the correlation starts."""

from typing import NamedTuple

import numpy as np

from jointmix.arrays import Array, added, run_starts
from jointmix.data.columns import as_labels
from jointmix.data.records import Records
from jointmix.errors import DataError, FitWarning, first_few, warn
from jointmix.likelihood.correlations import Serial
from jointmix.likelihood.parameters import Group
from jointmix.models.chunks import Chunk, Study, group_key
from jointmix.models.predictor import DISPERSION, MEAN
from jointmix.models.residual import Residual
from jointmix.models.submodel import Submodel

_LONGEST_SERIES = 500
# With more visits than this, and this lag between a typical series' rows, there is no shared schedule.
_MANY_VISITS, _FAR_APART = 30, 2.0
# A start keeps this share of each row's variance to itself, so that it is well inside the possible ones.
_LEAST_EIGENVALUE = 0.02
_MOST_CORRELATION = 0.995
_NO_RESIDUAL = 1e-20
# If this share of the nearest pairs are an odd lag apart, they settle the sign of the correlation.
_AMPLE_ODD = 0.75


def serial_of(submodel: Submodel, chunk: Chunk, records: Records) -> Serial | None:
    """For some rows of the chunk's subjects, if their residuals are correlated."""
    residual = submodel.residual
    if residual is None:
        return None
    spec = residual.spec
    whose = chunk.whose(records.subject)
    if submodel.spec.named:
        series, positions = records.subject, records.time
        names = chunk.ids
    else:
        labels = as_labels(records.columns[group_key(spec.factor)])
        series, names = labels.codes, labels.levels
        positions = residual.positions(records.columns, whose)
    order = np.lexsort([positions, series])
    if len(repeats := order[~run_starts(series[order], positions[order])]):
        where = (
            f"{positions[repeats[0]]:g}"
            if spec.correlation.continuous
            else residual.visits[int(positions[repeats[0]])]
        )
        raise DataError(
            f"`{spec.factor}` {first_few(names[series[repeats]])} has two rows of `{submodel.spec.label}` at "
            f"one `{spec.position.label}` ({where}), so `{spec.text}` would make them equal. Keep one row, "
            "or their mean; or if the ids repeat between periods or centres, name both after the bar, as "
            "`centre:id`."
        )
    if not spec.correlation.continuous and (longest := np.bincount(series).max(initial=0)) > _LONGEST_SERIES:
        raise DataError(
            f"One `{spec.factor}` has {longest:,} rows; under `{spec.structure}` the limit is "
            f"{_LONGEST_SERIES}. `car1` has none."
        )
    return Serial(series, positions, spec.correlation, residual.indices)


class _Pairs(NamedTuple):
    """Sums for each parameter over the nearest pairs of rows that have it."""

    counts: Array
    products: Array
    squares: Array
    log_distances: Array
    n_odd: Array


class _Visits(NamedTuple):
    """If each visit has an SD, sums over its rows: their number, squares, and the log SD's columns."""

    counts: Array
    squares: Array
    design: Array


def _sums(submodel: Submodel, index: int, coefficients: Array, chunk: Chunk) -> tuple[_Pairs, _Visits]:
    residual = submodel.residual
    serial = serial_of(submodel, chunk, chunk.responses[index])
    assert residual is not None
    assert serial is not None
    values, size, designs = submodel.observe(chunk, index)
    residuals = (
        submodel.family.linearise(values, size) - designs[MEAN].offset - designs[MEAN].fixed @ coefficients
    )
    at_visit = serial.positions == np.arange(len(residual.visits) * residual.spec.heterogeneous)[:, None]
    visits = _Visits(at_visit.sum(axis=1), at_visit @ residuals**2, at_visit @ designs[DISPERSION].fixed)
    return _pairs(serial, residuals), visits


def _pairs(serial: Serial, residuals: Array) -> _Pairs:
    sums = np.zeros((6, len(serial.parameters)))
    for rows in serial.by_length():
        length = rows.shape[1]
        earlier, later = (
            (np.arange(length - 1), np.arange(1, length))
            if serial.correlation.fades
            else np.triu_indices(length, 1)
        )
        one, other = rows[:, earlier].ravel(), rows[:, later].ravel()
        which = serial.correlation.which(serial.positions[one], serial.positions[other]).astype(int)
        distances = serial.positions[other] - serial.positions[one]
        items = (
            1 + 0 * distances,
            residuals[one] * residuals[other],
            residuals[one] ** 2,
            residuals[other] ** 2,
            np.log(distances),
            distances % 2,
        )
        sums += [np.bincount(which, item, sums.shape[1]) for item in items]
    return _Pairs(sums[0], sums[1], sums[2:4], sums[4], sums[5])


def _check_seen(residual: Residual, counts: Array) -> None:
    spec = residual.spec
    if not counts.any():
        raise DataError(f"No `{spec.factor}` has two rows, so `{spec.text}` has no correlation to estimate.")
    if not counts.all():
        unseen = [
            name.removeprefix("cor") for name, count in zip(residual.names, counts, strict=True) if not count
        ]
        raise DataError(
            f"No `{spec.factor}` has both visits of {first_few(unseen)}, so under `{spec.text}` their "
            "correlation cannot be estimated. Merge or drop a rare visit, or use a structure that needs "
            "fewer correlations, such as `ar1h` or `csh`."
        )


def _check_varied(submodel: Submodel, residual: Residual, visits: _Visits) -> None:
    flat = np.flatnonzero((visits.squares <= _NO_RESIDUAL * visits.squares.sum()) & (visits.counts > 1))
    if len(flat):
        spec = residual.spec
        raise DataError(
            f"The fixed terms reproduce `{submodel.spec.label}` exactly where `{spec.position.label}` is "
            f"{first_few(residual.visits[place] for place in flat)}, as they do a change from baseline at "
            f"the baseline. `{spec.text}` would give that visit no variance. Leave out its rows."
        )


def _check_scheduled(residual: Residual, distances: Array) -> None:
    spec = residual.spec
    if spec.correlation.fades and len(residual.visits) > _MANY_VISITS and distances[0] > _FAR_APART:
        raise DataError(
            f"`{spec.position.label}` has {len(residual.visits):,} values, and each `{spec.factor}` skips "
            f"most of them, so the lags of `{spec.text}` would count other subjects' times. Use `car1`, or "
            "the planned visit."
        )


class SerialStart(NamedTuple):
    """The working parameters are zero for the correlations that least squares leaves."""

    group: Group
    #: Those for weak correlations, as when random effects explain most of them.
    weak: Array
    #: For each visit that has an SD of its own: the mean of the log SD's columns, and that SD.
    visit_designs: Array
    visit_sds: Array
    #: Whether the correlation may have a maximum on each side of zero.
    either_sign: bool

    def mirrored(self, working: Array) -> Array:
        """The working parameters that reverse the sign of these ones' correlation."""
        return np.asarray(-2 * self.group.start - working)


def _may_have_either_sign(residual: Residual, pairs: _Pairs) -> bool:
    """Under `ar1` only odd lags show the sign, and even ones make a maximum for each."""
    if residual.correlation.continuous or not residual.correlation.fades:
        return False
    if not pairs.n_odd.any():
        warn(
            f"Under `{residual.spec.text}` every lag within a series is even, so the data do not show the "
            "sign of `cor`. The fit, and its other estimates, are the same for either sign.",
            FitWarning,
        )
    return bool(0 < pairs.n_odd[0] < _AMPLE_ODD * pairs.counts[0])


def _parameters(residual: Residual, correlations: Array, distances: Array) -> Array:
    """From each parameter's correlation at that distance."""
    correlation = residual.correlation
    if correlation.continuous:
        return np.asarray(np.log(-distances / np.log(np.maximum(correlations, 0.1))))
    if correlation.fades:
        return np.asarray(np.arctanh(np.sign(correlations) * np.abs(correlations) ** (1 / distances)))
    least = np.linalg.eigvalsh(
        correlation.cells(np.arange(float(len(residual.visits))), np.arctanh(correlations)).values
    )[0]
    # Correlations from different subjects need not fit together.
    wanted = least if least > 0 else _LEAST_EIGENVALUE
    return np.asarray(np.arctanh(correlations * min((1 - wanted) / max(1 - least, 1e-300), 1)))


def serial_start(submodel: Submodel, index: int, coefficients: Array, study: Study) -> SerialStart:
    residual = submodel.residual
    assert residual is not None
    by_pair, by_visit = zip(*study.run(_sums, submodel, index, coefficients), strict=True)
    pairs = _Pairs(*added(by_pair))
    visits = _Visits(*added(by_visit))
    _check_seen(residual, pairs.counts)
    _check_varied(submodel, residual, visits)
    sizes = np.sqrt(pairs.squares.prod(axis=0)) + np.finfo(float).tiny
    correlations = np.clip(pairs.products / sizes, -_MOST_CORRELATION, _MOST_CORRELATION)
    distances = np.exp(pairs.log_distances / pairs.counts)
    _check_scheduled(residual, distances)
    strong = _parameters(residual, correlations, distances)
    weak = _parameters(residual, correlations / 3, distances)
    counts = np.maximum(visits.counts, 1)
    return SerialStart(
        Group(residual.indices, strong, np.eye(len(strong))),
        weak - strong,
        visits.design / counts[:, None],
        np.sqrt(visits.squares / counts),
        _may_have_either_sign(residual, pairs),
    )
