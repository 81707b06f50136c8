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
from jointmix.likelihood.parameters import Parameters
from jointmix.models.estimates import Estimates
from jointmix.models.loading import load
from jointmix.storage.format2 import dependencies_from, frozen_record, model_from
from jointmix.storage.tables import table_from, table_record


def _number(value: Any) -> float:
    return float("nan") if value is None else float(value)


def _stack(matrices: list[Any]) -> Array:
    """JSON does not keep the shape of an empty array."""
    size = len(matrices[0]) if matrices else 0
    return np.array(matrices, dtype=float).reshape(len(matrices), size, size)


def _triangle(symmetric: Array | None) -> Array | None:
    return None if symmetric is None else symmetric[np.tril_indices(len(symmetric))]


def _symmetric(triangle: list[float] | None) -> Array | None:
    if triangle is None:
        return None
    size = math.isqrt(2 * len(triangle))
    matrix, (rows, columns) = np.empty((size, size)), np.tril_indices(size)
    matrix[rows, columns] = matrix[columns, rows] = np.array(triangle, dtype=float)
    return matrix


def _subjects_record(training: Training) -> dict[str, Any]:
    if not training.tables:
        raise DataError("The data of this fit are spread over a cluster, so they cannot be saved with it.")
    return {
        "tables": {name: table_record(used) for name, used in training.tables.items()},
        "request": dataclasses.asdict(training.request),
        "time_level": training.time_level,
        "hessian": training.hessian,
    }


def fit_record(
    estimates: Estimates, reported: Reported, fingerprint: str, subjects: Training | None
) -> dict[str, Any]:
    model = estimates.model
    return {
        "kind": "joint" if model.transitions else "glmm",
        "arguments": model.spec.written,
        "frozen": frozen_record(model),
        "parameters": {
            "origin": model.parameters.origin,
            "matrix": model.parameters.matrix,
            "effect_scaling": model.effect_scaling,
            "dependencies": model.dependencies,
            "centres": model.centres,
        },
        **{
            name: getattr(estimates, name)
            for name in (
                "working",
                "cov",
                "cov_changes",
                "flat",
                "llf",
                "ml_llf",
                "converged",
                "errors",
                "counts",
            )
        },
        "cov_shortfall": _triangle(estimates.cov_shortfall),
        "expected_cov": _triangle(estimates.expected_cov),
        "other_maxima": [one._asdict() for one in estimates.other_maxima],
        "certificate": dataclasses.asdict(estimates.certificate),
        "reported": {"names": reported.names, "values": reported.values},
        "fingerprint": fingerprint,
        "subjects": subjects and _subjects_record(subjects),
    }


def estimates_from(content: Mapping[str, Any]) -> Estimates:
    model = model_from(content)
    origin, matrix, scaling = (
        np.array(content["parameters"][name], dtype=float) for name in ("origin", "matrix", "effect_scaling")
    )
    model = model.changed(
        parameters=Parameters(origin, matrix, model.effects.constraints),
        effect_scaling=scaling.reshape(model.effects.free.shape),
        dependencies=dependencies_from(model, content["parameters"].get("dependencies", [])),
        centres={
            key: np.array(one, dtype=float) for key, one in content["parameters"].get("centres", {}).items()
        },
    )
    working, cov, flat = (np.array(content[name], dtype=float) for name in ("working", "cov", "flat"))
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
        {"groups": {level.name: content["counts"]["subjects"] for level in model.levels}} | content["counts"],
        tuple(Maximum(one["llf"], np.array(one["working"], dtype=float)) for one in content["other_maxima"]),
        _stack(content["cov_changes"]),
        content["ml_llf"],
        _symmetric(content.get("cov_shortfall")),
        _symmetric(content.get("expected_cov")),
    )
    reported, saved = Reported.of(estimates), content["reported"]
    if reported.names != saved["names"] or not np.allclose(
        reported.values, list(map(_number, saved["values"])), rtol=1e-8, equal_nan=True
    ):
        raise ValueError("its estimates do not match its model")
    return estimates


def training_from(estimates: Estimates, record: Mapping[str, Any]) -> Training:
    frames = {name: table_from(table) for name, table in record["tables"].items()}
    loaded = load(estimates.model.spec, Pool(), **frames)
    return Training(
        estimates,
        loaded.study,
        Request(**record["request"]),
        record["time_level"],
        np.array(record["hessian"], dtype=float),
        loaded.dropped,
        loaded.tables,
    )
