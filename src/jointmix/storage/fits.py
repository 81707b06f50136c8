"""What is saved of a fit, and the fit rebuilt from it."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jointmix.arrays import Array
from jointmix.errors import DataError
from jointmix.estimation.certificate import Certificate
from jointmix.estimation.fitting import Maximum
from jointmix.estimation.pool import Pool
from jointmix.inference.estimates import Reported
from jointmix.inference.training import Training
from jointmix.integration.ladder import Request
from jointmix.likelihood.families.family import Family
from jointmix.models.estimates import Estimates
from jointmix.models.loading import as_given, load
from jointmix.storage.description import description_of, model_from
from jointmix.storage.parameters import parameters_record, triangle_record, with_parameters
from jointmix.storage.tables import table_from, table_record


def _number(value: Any) -> float:
    return float("nan") if value is None else float(value)


def _stack(matrices: list[Any]) -> Array:
    """JSON does not keep the shape of an empty array."""
    size = len(matrices[0]) if matrices else 0
    return np.array(matrices, dtype=float).reshape(len(matrices), size, size)


def _symmetric(triangle: list[float] | None) -> Array | None:
    if triangle is None:
        return None
    size = math.isqrt(2 * len(triangle))
    matrix = np.empty((size, size))
    rows, columns = np.tril_indices(size)
    matrix[rows, columns] = matrix[columns, rows] = np.array(triangle, dtype=float)
    return matrix


def _subjects_record(training: Training) -> dict[str, Any]:
    if not training.tables:
        raise DataError("The data of this fit are spread over a cluster, so they cannot be saved with it.")
    return {
        "tables": {name: table_record(used) for name, used in training.tables.items()},
        "request": dataclasses.asdict(training.request),
        "time_level": training.time_rung,
        "hessian": training.hessian,
    }


def _by_name(reported: Reported) -> dict[str, float]:
    return dict(zip(reported.names, reported.values.tolist(), strict=True))


def _check_reported(estimates: Estimates, saved: Mapping[str, float | None]) -> None:
    found = _by_name(Reported.of(estimates))
    if found.keys() != saved.keys() or not np.allclose(
        list(found.values()), [_number(saved[name]) for name in found], rtol=1e-8, equal_nan=True
    ):
        raise ValueError("its estimates do not match its model")


def fit_record(
    estimates: Estimates, reported: Reported, fingerprint: str, subjects: Training | None
) -> dict[str, Any]:
    return {
        "model": description_of(estimates.model),
        "reported": _by_name(reported),
        "parameters": parameters_record(estimates.model, with_subjects=subjects is not None),
        **{
            name: getattr(estimates, name)
            for name in (
                "working",
                "cov",
                "flat",
                "llf",
                "ml_llf",
                "stretch_slopes",
                "converged",
                "errors",
                "counts",
            )
        },
        "cov_changes": [triangle_record(change) for change in estimates.cov_changes],
        "cov_shortfall": triangle_record(estimates.cov_shortfall),
        "expected_cov": triangle_record(estimates.expected_cov),
        "other_maxima": [one._asdict() for one in estimates.other_maxima],
        "certificate": dataclasses.asdict(estimates.certificate),
        "fingerprint": fingerprint,
        "subjects": subjects and _subjects_record(subjects),
    }


def estimates_from(content: Mapping[str, Any], own: Mapping[str, Family]) -> Estimates:
    working, cov, flat = (np.array(content[name], dtype=float) for name in ("working", "cov", "flat"))
    model = with_parameters(model_from(content["model"], own), content["parameters"], len(working))
    certificate = Certificate(
        **content["certificate"]
        | {name: _number(content["certificate"][name]) for name in ("llf_error", "max_shift", "se_change")}
    )
    estimates = Estimates(
        model,
        working,
        cov,
        flat,
        _number(content["llf"]),
        content["converged"],
        certificate,
        content["errors"],
        content["counts"],
        tuple(Maximum(one["llf"], np.array(one["working"], dtype=float)) for one in content["other_maxima"]),
        _stack([_symmetric(change) for change in content["cov_changes"]]),
        content["ml_llf"],
        _symmetric(content["cov_shortfall"]),
        _symmetric(content["expected_cov"]),
        np.array(content["stretch_slopes"], dtype=float) if content.get("stretch_slopes") else None,
    )
    _check_reported(estimates, content["reported"])
    return estimates


def training_from(estimates: Estimates, record: Mapping[str, Any]) -> Training:
    frames = {name: table_from(table) for name, table in record["tables"].items()}
    spec = estimates.model.spec
    loaded = load(spec, Pool(), *as_given(spec, frames))
    return Training(
        estimates,
        loaded.study,
        Request(**record["request"]),
        record["time_level"],
        np.array(record["hessian"], dtype=float),
        loaded.dropped,
        loaded.tables,
    )
