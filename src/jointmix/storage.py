"""Fits as JSON. Loading reads numbers and formula text, and the formulas are parsed, never run."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jointmix.data.columns import CodedLabel
from jointmix.data.writing import write_atomically
from jointmix.errors import DataError
from jointmix.estimation.certificate import Certificate
from jointmix.estimation.pool import Pool
from jointmix.inference.estimates import Reported
from jointmix.inference.training import Training
from jointmix.integration.ladder import Request
from jointmix.likelihood.laplace import Restriction
from jointmix.likelihood.parameters import Parameters
from jointmix.models.glmm.model import GlmmModel
from jointmix.models.glmm.spec import GlmmSpec
from jointmix.models.joint.model import JointModel
from jointmix.models.joint.spec import JointSpec
from jointmix.models.loading import load_glmm, load_joint
from jointmix.models.model import Estimates, Model

FORMAT, VERSION = "jointmix-fit", 1


def _plain(value: Any) -> Any:
    """As JSON's own types.

    JSON has no NaN or infinity, so a missing number is null and the others are text.
    """
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, list | tuple | np.ndarray | pd.Series | pd.Index):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return None if np.isnan(value) else str(value)
    if hasattr(value, "code"):
        return {"label": str(value), "code": value.code}
    return (
        None
        if value is None or value is pd.NA
        else value
        if isinstance(value, bool | int | float | str)
        else str(value)
    )


def _coded(fields: dict[str, Any]) -> Any:
    return CodedLabel(fields["label"], fields["code"]) if fields.keys() == {"label", "code"} else fields


def _number(value: Any) -> float:
    return float("nan") if value is None else float(value)


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _column_record(series: pd.Series) -> dict[str, Any]:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return {
            "codes": series.cat.codes.to_numpy(),
            "categories": series.cat.categories,
            "ordered": series.cat.ordered,
        }
    if series.dtype.kind in "mM":
        return {"values": series.astype(object).where(series.notna(), None), "dtype": str(series.dtype)}
    return {
        "values": series.to_numpy() if series.dtype.kind in "bf" else series.astype(object).to_numpy(),
        "float": series.dtype.kind == "f",
    }


def _column_from(record: Mapping[str, Any]) -> Any:
    if "codes" in record:
        return pd.Categorical.from_codes(
            record["codes"], pd.Index(record["categories"], dtype=object), ordered=record["ordered"]
        )
    if "dtype" in record:
        return pd.array(record["values"], dtype=record["dtype"])
    return (
        np.array([_number(value) for value in record["values"]])
        if record["float"]
        else pd.array(record["values"])
    )


def _subjects_record(training: Training) -> dict[str, Any]:
    if not training.tables:
        raise DataError("The data of this fit are spread over a cluster, so they cannot be saved with it.")
    tables = {
        name: {
            "index": next(iter(used.values())).index,
            "columns": {key: _column_record(series) for key, series in used.items()},
        }
        for name, used in training.tables.items()
    }
    return {
        "tables": tables,
        "request": dataclasses.asdict(training.request),
        "time_level": training.time_level,
        "hessian": training.hessian,
    }


def save_fit(
    path: str | os.PathLike[str],
    estimates: Estimates[Model],
    reported: Reported,
    fingerprint: str,
    subjects: Training | None,
) -> None:
    model = estimates.model
    assert isinstance(model, GlmmModel | JointModel)
    content = {
        "kind": "glmm" if isinstance(model, GlmmModel) else "joint",
        "arguments": {
            field.name: getattr(model.spec, field.name) for field in dataclasses.fields(model.spec)
        },
        "frozen": model.frozen(),
        "method": {name: getattr(model, name) for name in ("all_at_once", "restriction")}
        if isinstance(model, GlmmModel)
        else {},
        "parameters": {
            "origin": model.parameters.origin,
            "matrix": model.parameters.matrix,
            "effect_scaling": model.effect_scaling,
            "dependencies": model.dependencies,
        },
        **{
            name: getattr(estimates, name)
            for name in ("working", "cov", "flat", "llf", "converged", "errors", "counts")
        },
        "certificate": dataclasses.asdict(estimates.certificate),
        "reported": {"names": reported.names, "values": reported.values},
        "fingerprint": fingerprint,
        "subjects": subjects and _subjects_record(subjects),
    }
    plain = _plain(content)
    write_atomically(
        path,
        json.dumps(
            {"format": FORMAT, "version": VERSION, "sha256": _checksum(plain), "fit": plain}, allow_nan=False
        ),
    )


def _estimates_from(content: Mapping[str, Any]) -> Estimates[Any]:
    model: Model
    if content["kind"] == "glmm":
        restriction = content["method"]["restriction"]
        method = {
            "all_at_once": bool(content["method"]["all_at_once"]),
            "restriction": restriction and Restriction(*restriction),
        }
        model = GlmmModel(GlmmSpec(**content["arguments"]), content["frozen"]).changed(**method)
    else:
        model = JointModel(JointSpec(**content["arguments"]), content["frozen"])
    origin, matrix, scaling = (
        np.array(content["parameters"][name], dtype=float) for name in ("origin", "matrix", "effect_scaling")
    )
    model = model.changed(
        parameters=Parameters(origin, matrix, model.effects.constraints),
        effect_scaling=scaling,
        dependencies=[np.array(part, dtype=float) for part in content["parameters"].get("dependencies", [])],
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
        content["counts"],
    )
    reported, saved = Reported.of(estimates), content["reported"]
    if reported.names != saved["names"] or not np.allclose(
        reported.values, list(map(_number, saved["values"])), rtol=1e-8, equal_nan=True
    ):
        raise ValueError("its estimates do not match its model")
    return estimates


def _training_from(estimates: Estimates[Any], record: Mapping[str, Any]) -> Training:
    frames = {
        name: pd.DataFrame({key: _column_from(column) for key, column in table["columns"].items()}).set_axis(
            [tuple(label) if isinstance(label, list) else label for label in table["index"]]
        )
        for name, table in record["tables"].items()
    }
    spec = estimates.model.spec
    loaded = (
        load_glmm(spec, frames["data"], Pool())[0]
        if isinstance(spec, GlmmSpec)
        else load_joint(spec, frames["data"], frames.get("event_data"), Pool())
    )
    return Training(
        estimates,
        loaded.study,
        Request(**record["request"]),
        record["time_level"],
        np.array(record["hessian"], dtype=float),
        loaded.dropped,
        loaded.tables,
    )


def load_fit(path: str | os.PathLike[str]) -> tuple[Estimates[Any], Training | None, str]:
    """The estimates, the data if they were saved, and the data's fingerprint."""
    raw = Path(path).read_bytes()
    try:
        document = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{path} is damaged, or is not a saved jointmix fit: it is not JSON ({error})."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{path} is not a saved jointmix fit.")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise DataError(
            f"{path} has format version {version}, from a newer jointmix; this one reads up to {VERSION}. "
            "Upgrade jointmix."
        )
    try:
        if version != VERSION or document["sha256"] != _checksum(document["fit"]):
            raise ValueError("it has changed since it was saved")
        content = json.loads(raw, object_hook=_coded)["fit"]
        estimates = _estimates_from(content)
        return (
            estimates,
            content["subjects"] and _training_from(estimates, content["subjects"]),
            str(content["fingerprint"]),
        )
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise DataError(f"{path} is damaged: {error}.") from None
