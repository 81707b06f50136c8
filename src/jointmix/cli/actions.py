"""What the commands do. Importing this loads the whole library."""

import io
import json
import shlex
import sys
import tempfile
import tomllib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jointmix import datasets
from jointmix.api.glmm import GlmmFit, glmm
from jointmix.api.joint import JointFit, joint
from jointmix.api.loading import load
from jointmix.api.survival import SurvivalFit, survival
from jointmix.cli.options import (
    DataOptions,
    FigureOptions,
    ModelOptions,
    OutputOptions,
    check_complete,
    gather,
    kind_of,
)
from jointmix.cli.spreadsheet import spreadsheet_csv
from jointmix.data.files import read
from jointmix.errors import FormulaError, check_choice
from jointmix.plots.figures import off_screen
from jointmix.prediction.beliefs import INTERVALS
from jointmix.writing import check_writable, is_stream, write_atomically, write_together

Fitted = GlmmFit | JointFit | SurvivalFit
OUTPUTS = ("model.json", "estimates.csv", "anova.csv", "report.html")
_IMAGES = ("png", "pdf", "svg")
_PRINT_DPI = 300
_READING = [field.name for field in fields(DataOptions)]


def check_free(paths: list[Path], force: bool) -> None:
    """Before any work is done, so that none is lost."""
    for path in paths:
        if (blocker := next(one for one in path.absolute().parents if one.exists())).is_file():
            raise FileExistsError(f"Cannot write {path}: {blocker} is a file.")
        if path.is_file() and not is_stream(path) and not force:
            raise FileExistsError(
                f"{path} exists already. Choose another `--out`, or pass `--force` to replace it."
            )
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        check_writable(path)


def check_output(output: OutputOptions) -> None:
    check_free([output.out] if output.out else [], output.force)


def stays_on_cluster(keys: dict[str, Any], table: str) -> bool:
    return "client" in keys and isinstance(keys.get(table), Path) and keys[table].is_dir()


def read_tables(keys: dict[str, Any]) -> dict[str, Any]:
    if "data" not in keys:
        raise FormulaError("Give the table with `--data FILE`.")
    shared = {key: keys[key] for key in ("encoding", "decimal", "text") if key in keys}
    tables: dict[str, Any] = {}
    for name, prefix in (("data", ""), ("event_data", "event_")):
        own = {key: keys[prefix + key] for key in ("sheet", "header", "encoding") if prefix + key in keys}
        if isinstance(keys.get(name), dict):
            tables[name] = {marker: read(file, **shared | own) for marker, file in keys[name].items()}
        elif name in keys:
            tables[name] = keys[name] if stays_on_cluster(keys, name) else read(keys[name], **shared | own)
    return tables


def fit_model(keys: dict[str, Any], stack: ExitStack) -> Fitted:
    """`stack` closes the connection to a cluster."""
    check_complete(keys)
    arguments = {key: value for key, value in keys.items() if key not in _READING} | read_tables(keys)
    if "client" in keys:
        try:
            from distributed import Client
        except ImportError:
            raise FormulaError("`client` needs Dask. Install jointmix with its `dask` extra.") from None
        arguments["client"] = stack.enter_context(Client(keys["client"], timeout=10))
    functions: dict[str, Callable[..., Fitted]] = {"glmm": glmm, "joint": joint, "survival": survival}
    return functions[kind_of(keys)](**arguments)


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """JSON has no NaN or infinity."""
    finite = table.replace([np.inf, -np.inf], np.nan)
    return list(finite.astype(object).where(finite.notna(), None).to_dict("records"))


def print_fit(fit: Fitted, as_json: bool) -> None:
    if not as_json:
        print(fit.summary())
        return
    facts = {
        name: getattr(fit, name, None)
        for name in ("llf", "aic", "bic", "nobs", "n_subjects", "converged", "singular")
    }
    integration = _records(pd.DataFrame([vars(fit.integration)]))[0]
    print(json.dumps(facts | {"integration": integration, "terms": _records(fit.tidy())}, indent=2))


def _ensure_temporary_folder(spare: Path) -> None:
    """Matplotlib needs somewhere to write, and in a read-only container only the output folder may do."""
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        tempfile.tempdir = str(spare.absolute())


def write_report(fit: Fitted, path: Path, show_ids: bool) -> None:
    _ensure_temporary_folder(path.parent)
    fit.report(path, show_ids)
    print(f"Wrote {path}", file=sys.stderr)


def write_outputs(fit: Fitted, folder: Path, include_subjects: bool) -> None:
    _ensure_temporary_folder(folder)
    model, estimates, anova, report = (folder / name for name in OUTPUTS)
    write_together(
        {
            model: fit._document(include_subjects),
            estimates: spreadsheet_csv(fit._estimates_sheet()),
            anova: spreadsheet_csv(fit._anova_sheet()),
            report: fit._page(),
        }
    )
    print(f"Wrote {', '.join(OUTPUTS)} in {folder}", file=sys.stderr)


def print_table(table: pd.DataFrame, output: OutputOptions) -> None:
    text = (
        json.dumps(_records(table), indent=2, default=str) + "\n" if output.json else spreadsheet_csv(table)
    )
    if output.out is None:
        sys.stdout.write(text)
    else:
        write_atomically(output.out, text)


def check_figure(output: FigureOptions) -> None:
    check_output(output)
    if output.plot is None:
        return
    if output.plot.suffix[1:].lower() not in _IMAGES:
        raise FormulaError(f"`--plot` names a .png, .pdf or .svg file, not {output.plot}.")
    if output.out and output.out.resolve() == output.plot.resolve():
        raise FormulaError("`--out` is for the table and `--plot` for the figure. Name two files.")
    check_free([output.plot], output.force)


def show(table: Callable[[], pd.DataFrame], figure: Callable[[], Any], output: FigureOptions) -> None:
    if output.out or not output.plot:
        print_table(table(), output)
    if output.plot:
        _ensure_temporary_folder(output.plot.parent)
        image = io.BytesIO()
        with off_screen():
            figure().savefig(image, format=output.plot.suffix[1:].lower(), dpi=_PRINT_DPI)
        write_atomically(output.plot, image.getvalue())
        print(f"Wrote {output.plot}", file=sys.stderr)


def load_saved(path: Path) -> Fitted:
    if path.suffix.lower() == ".toml":
        raise FormulaError(
            f"{path} describes a model but is not a fit. Run `jointmix fit {shlex.quote(str(path))} "
            "--out DIR`, then use DIR/model.json."
        )
    return load(path / OUTPUTS[0] if path.is_dir() else path)


def fitted(
    model: Path | None, tables: DataOptions | None, options: ModelOptions | None, stack: ExitStack
) -> Fitted:
    """From a model file or flags, or from a saved fit."""
    if model is None or not (model.is_dir() or model.suffix.lower() == ".json"):
        return fit_model(gather(model, tables, options), stack)
    if gather(None, tables, options):
        raise FormulaError(
            f"{model} is already fitted, so it takes no data or model flags. Give the TOML file instead."
        )
    return load_saved(model)


def predict(
    fit: Fitted,
    tables: dict[str, Any],
    when: dict[str, Any],
    *,
    kind: str | None,
    level: str | None,
    part: str | None,
    interval: str,
) -> pd.DataFrame:
    check_choice("interval", interval, (*INTERVALS, "none"))
    if kind == "classes":
        if level or part or when["times"] is not None or when["horizon"] is not None:
            raise FormulaError("`--kind classes` takes a landmark, but no level, part, times or horizon.")
        found = fit.class_probabilities(tables["data"], when["landmark"], event_data=tables.get("event_data"))
        return found.add_prefix("class_").reset_index()
    if isinstance(fit, GlmmFit):
        if kind or "event_data" in tables or any(value is not None for value in when.values()):
            raise FormulaError(
                "A GLMM predicts each row's mean; it takes `--level`, but no kind, landmark, times or "
                "event data."
            )
        means = fit.predict(
            tables["data"],
            level or "subject",
            part=part or "mean",
            interval=False if interval == "none" else interval,
        )
        return pd.DataFrame(means).rename_axis("row").reset_index()
    if level:
        raise FormulaError("`--level` is for GLMMs. A joint model takes `--kind`.")
    of_part = {"part": part} if part else {}
    kind = kind or ("marker" if of_part else "survival")
    check_choice(
        "kind",
        kind,
        ("survival", "risk", "hazard", "states", "events", *["marker"] * isinstance(fit, JointFit)),
    )
    if of_part and kind != "marker":
        raise FormulaError(f"`--part` is for markers. Leave out either it or `--kind {kind}`.")
    return getattr(fit, f"predict_{kind}")(
        tables["data"],
        **when,
        **of_part,
        event_data=tables.get("event_data"),
        interval=None if interval == "none" else interval,
    )


def print_checks(fit: Fitted, as_json: bool) -> None:
    in_centres = fit._estimates.model.spec.centre is not None
    tables = {
        "integration": fit.check_integration(),
        "hardest_subjects": pd.DataFrame() if in_centres else fit.hardest_subjects().reset_index(),
        "model": fit.check_model(),
    }
    if as_json:
        print(json.dumps({name: _records(table) for name, table in tables.items()}, indent=2, default=str))
        return
    headings = (
        "Other rules, at these estimates (shifts are in standard errors)",
        "The subjects that are hardest to integrate",
        "Checks of the model",
    )
    formats = {"llf": "{:.4f}".format}
    shown = [
        f"{heading}\n"
        + table.astype({"nodes": float} if "llf" in table else {}).to_string(
            index=False, na_rep="", float_format="{:.4g}".format, formatters=formats
        )
        for heading, table in zip(headings, tables.values(), strict=True)
        if len(table)
    ]
    print("\n\n".join(shown))


def write_example(name: str, folder: Path, force: bool) -> None:
    models = {file.stem: file for file in sorted(Path(datasets.__file__).parent.glob("*.toml"))}
    check_choice("name", name, models)
    sources = [models[name], models[name].with_name(tomllib.loads(models[name].read_text("utf-8"))["data"])]
    check_free([folder / source.name for source in sources], force)
    write_together({folder / source.name: source.read_bytes().decode() for source in sources})
    model = shlex.quote(str(folder / sources[0].name))
    print(
        f"Wrote {name}.toml and {sources[1].name}. Next: jointmix fit {model} --out results",
        file=sys.stderr,
    )
