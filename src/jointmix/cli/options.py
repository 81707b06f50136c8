"""The keys of a model file, which are also flags. This module imports nothing heavy."""

import dataclasses
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from cyclopts import Parameter

from jointmix.arguments import EVERYWHERE, MEANS, MODEL, first_paragraph, parameters_section
from jointmix.errors import FormulaError, suggestion

Switch = Annotated[bool, Parameter(negative=())]
Repeated = Annotated[list[str] | None, Parameter(negative=())]
Numbers = Annotated[list[str] | None, Parameter(negative=(), consume_multiple=True)]

# The name of a move may have spaces and hyphens, as its states do.
_NAMED = re.compile(r"\s*([\w.]+|[^=~(]+->[^=~(]+?)\s*=(?!=)(.*)", re.DOTALL)
_PATHS = ("data", "event_data")
_OF_EVENTS = ("event", "time", "recurrent", "state", "clock", "baseline", "knots", "delayed_entry", "origin")
_OF_MARKERS = (
    "markers",
    "event_data",
    "event_sheet",
    "event_header",
    "event_encoding",
    "after_event",
    "association",
    "method",
)
_BY_MARKER = ("family", "link", "zero_inflation", "hurdle", "dispersion", "residual")
_OF_RESPONSES = (*_BY_MARKER, "covariance")
_OF_GLMMS = ("formula", "reml")
# What a flag's help adds to the description of its argument.
_AS_FLAGS = {
    **dict.fromkeys(("markers", "event"), "Or NAME=FORMULA. Repeat for several."),
    "recurrent": "Repeat for several.",
    "state": "Events are then named as moves, such as 'well -> ill=FORMULA'.",
    **dict.fromkeys(("clock", "baseline"), "For one event, write EVENT=VALUE."),
    **dict.fromkeys(_BY_MARKER, "For one marker, write MARKER=VALUE."),
}

_Options = TypeVar("_Options", bound=type[Any])


def _helped(shared: Mapping[str, str], **own: str) -> Callable[[_Options], _Options]:
    """Give each flag the first paragraph of the library's description of that argument."""

    def helped(options: _Options) -> _Options:
        texts = {**EVERYWHERE, **shared, **own}
        names = [field.name for field in dataclasses.fields(options)]
        options.__doc__ = parameters_section(
            {name: f"{first_paragraph(texts[name])} {_AS_FLAGS.get(name, '')}" for name in names}
        )
        return options

    return helped


@Parameter(name="*", group="Data")
@dataclass
class DataOptions:
    data: Repeated = None
    "The table: CSV, TSV, xlsx, Parquet, SAS, Stata or SPSS. Or MARKER=FILE, repeated for each marker."
    event_data: Path | None = None
    "A second table, with a row a subject or start/stop rows."
    sheet: str | None = None
    "The sheet of `data`, if its workbook has several."
    event_sheet: str | None = None
    "The sheet of `event_data`."
    header: int | None = None
    "The row of `data` that holds the columns' names, counted from 1."
    event_header: int | None = None
    "That row of `event_data`."
    encoding: str | None = None
    "The code page, such as cp1250, if it is not UTF-8, UTF-16 or Western Windows."
    event_encoding: str | None = None
    "The code page of `event_data`, if it is not `encoding`."
    decimal: str | None = None
    "The decimal mark, `.` or `,`, if a column leaves it in doubt."
    text: Repeated = None
    "A column to keep as text, such as ids like 3.10. Repeat for several."


@Parameter(name="*", group="Model (each is also a key of the TOML file)")
@_helped(MODEL, client="The address of a Dask scheduler.")
@dataclass
class ModelOptions:
    formula: str | None = None
    markers: Repeated = None
    event: Repeated = None
    time: str | None = None
    id: str | None = None
    recurrent: Repeated = None
    state: str | None = None
    clock: Repeated = None
    family: Repeated = None
    link: Repeated = None
    zero_inflation: Repeated = None
    hurdle: Repeated = None
    dispersion: Repeated = None
    residual: Repeated = None
    reml: bool | None = None
    df: str | None = None
    baseline: Repeated = None
    knots: Numbers = None
    covariance: str | None = None
    classes: int | None = None
    membership: str | None = None
    after_event: str | None = None
    delayed_entry: str | None = None
    origin: float | None = None
    association: bool | None = None
    method: str | None = None
    integration: str | None = None
    tolerance: float | None = None
    nodes: int | None = None
    seed: int | None = None
    weights: str | None = None
    weight_type: str | None = None
    cluster: str | None = None
    threads: int | None = None
    client: str | None = None
    progress: bool | None = None


@Parameter(name="*", group="Averaging")
@_helped(MEANS, by="A covariate to split the table by, as NAME or NAME=1,2. Repeat for more.")
@dataclass
class MeansOptions:
    by: Repeated = None
    over: str = "data"
    scale: str = "formula"
    level: str | None = None
    marker: str | None = None
    confidence: float = 0.95


@Parameter(name="*", group="Output")
@dataclass(frozen=True)
class OutputOptions:
    out: Path | None = None
    "A file to write instead of printing."
    json: Switch = False
    "JSON instead of CSV."
    force: Switch = False
    "Replace that file."


@Parameter(name="*", group="Output")
@dataclass(frozen=True)
class FigureOptions(OutputOptions):
    plot: Path | None = None
    "A PNG, PDF or SVG file to draw it in. The table is then given only with `--out`."


PRINTED = OutputOptions()
NOT_DRAWN = FigureOptions()


def numbers(flag: str, texts: list[str] | None) -> list[float] | None:
    """From `6 8 10` or `6,8,10`."""
    try:
        return None if texts is None else [float(part) for text in texts for part in text.split(",")]
    except ValueError:
        raise FormulaError(
            f"`--{flag}` takes numbers, such as 6 8 10, not {' '.join(texts or [])}."
        ) from None


def _data_files(texts: list[str]) -> Path | dict[str, Path]:
    """A file that exists is never taken for MARKER=FILE."""
    if len(texts) == 1 and ("=" not in texts[0] or os.path.exists(texts[0])):
        return Path(texts[0])
    files: dict[str, Path] = {}
    for text in texts:
        marker, _, file = (part.strip() for part in text.partition("="))
        if not (marker and file):
            raise FormulaError(f"`--data` takes one file, or MARKER=FILE for each marker, not {text}.")
        if marker in files:
            raise FormulaError(f"`--data` names `{marker}` twice. Give one file for each marker.")
        # A shell leaves a tilde alone after `=`.
        files[marker] = Path(os.path.expanduser(file))
    return files


def _flag_value(key: str, value: Any) -> Any:
    if key == "data":
        return _data_files(value)
    if key == "knots":
        return numbers(key, value)
    if key == "text" or not isinstance(value, list):
        return value
    named = [_NAMED.fullmatch(text) for text in value]
    if all(named):
        return {match[1]: match[2].strip() for match in named if match}
    if any(named) or (len(value) > 1 and key not in ("markers", "recurrent")):
        raise FormulaError(f"When `--{key}` is repeated, write each as NAME=VALUE.")
    return value if len(value) > 1 else value[0]


def _within(folder: Path, files: str | dict[str, str]) -> Path | dict[str, Path]:
    return folder / files if isinstance(files, str) else {name: folder / file for name, file in files.items()}


def _read_model_file(path: Path, known: list[str]) -> dict[str, Any]:
    from jointmix.data.delimited import read_text

    try:
        keys = tomllib.loads(read_text(path))
    except ValueError as error:
        raise FormulaError(
            f"{path} is not a valid TOML model file: {error}. Run `jointmix example` for one to start from."
        ) from None
    for key, value in keys.items():
        if key not in known:
            raise FormulaError(f"{path} has an unknown key `{key}`. {suggestion(key, known)}")
        if key == "data" and isinstance(value, dict):
            for marker, file in value.items():
                if not isinstance(file, str):
                    raise FormulaError(f"In {path}, `data.{marker}` must be text in quotes, not {file!r}.")
        elif key in (*_PATHS, "sheet", "event_sheet", "client", "weights", "cluster") and not isinstance(
            value, str
        ):
            raise FormulaError(f"In {path}, `{key}` must be text in quotes, not {value!r}.")
        if key == "text" and not isinstance(value, str | list):
            raise FormulaError(f"In {path}, `text` must be a column's name or a list of them, not {value!r}.")
    return {key: _within(path.parent, value) if key in _PATHS else value for key, value in keys.items()}


def gather(path: Path | None, *options: DataOptions | ModelOptions | None) -> dict[str, Any]:
    """The file's keys, overridden by flags."""
    known = [field.name for kind in (DataOptions, ModelOptions) for field in dataclasses.fields(kind)]
    keys = {} if path is None else _read_model_file(path, known)
    for given in filter(None, options):
        keys |= {key: _flag_value(key, value) for key, value in vars(given).items() if value is not None}
    return keys


def kind_of(keys: dict[str, Any]) -> str:
    """The function that these keys are the arguments of."""
    if "formula" in keys:
        return "glmm"
    return "survival" if "event" in keys and "markers" not in keys else "joint"


def check_complete(keys: dict[str, Any]) -> None:
    words, others, needed = {
        "glmm": ("`formula` makes this a GLMM", (*_OF_MARKERS, *_OF_EVENTS), ["data"]),
        "joint": (
            "Without `formula` this is a joint model",
            _OF_GLMMS,
            ["markers", "event", "time", "data"],
        ),
        "survival": (
            "Without `markers` this is a model of events alone",
            (*_OF_GLMMS, *_OF_MARKERS, *_OF_RESPONSES),
            ["data"],
        ),
    }[kind_of(keys)]
    if foreign := [key for key in others if key in keys]:
        raise FormulaError(f"{words}, which does not take `{foreign[0]}`.")
    if absent := [f"`{key}`" for key in needed if key not in keys]:
        raise FormulaError(
            f"The model lacks {', '.join(absent)}. Give a TOML file or flags: a GLMM needs `formula` and "
            "`data`, a joint model `markers`, `event`, `time` and `data`, and events alone `event` and "
            "`data`. Run `jointmix example` for a file to start from."
        )
