"""Features of the tables: what is missing or out of place, and awkward ways of holding the same values."""

from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars
import pyarrow

from tests.random_models.families import BINARY
from tests.random_models.features.table import GLMM, JOINT, Stage, feature

damage = partial(feature, stage=Stage.DAMAGE)
disguise = partial(feature, stage=Stage.DISGUISE)

LEFT_OUT = "DataWarning: Left out"
# What a subject with no visits has of these is not defined.
_CARRIED = ("changing covariate", "between and within", "carried covariate in the hazard")


def responses_of(data):
    return list(data.filter(regex=r"^y\d$"))


def _some(values, rng, count=3):
    return rng.choice(np.unique(values), count, replace=False)


def _blank(data, name, rng):
    data[name] = data[name].mask(data.index.isin(_some(data.index, rng)))


@damage("missing responses", 0.25)
def _missing_responses(tables, rng):
    for name in responses_of(tables.data):
        tables.data[name] = tables.data[name].mask(rng.random(len(tables.data)) < 0.15)


@damage("missing covariate", 0.15, must=f"{LEFT_OUT}.*`arm` is missing", may=LEFT_OUT, bars=("weights",))
def _missing_covariate(tables, rng):
    lacking = _some(tables.data.id, rng)
    for table in tables:
        table["arm"] = table.arm.mask(table.id.isin(lacking))


@damage("missing times", 0.08, may=LEFT_OUT, bars=_CARRIED)
def _missing_times(tables, rng):
    _blank(tables.data, "time", rng)


@damage("missing ids", 0.06, may=LEFT_OUT, bars=(*_CARRIED, "ids"))
def _missing_ids(tables, rng):
    _blank(tables.data, "id", rng)


@damage("unequal groups", 0.3, only=GLMM)
def _unequal_groups(tables, rng):
    data = tables.data
    kept_share = rng.uniform(0.3, 1.5, len(data))[data.groupby("id", dropna=False).ngroup()]
    tables.data = data[rng.random(len(data)) < kept_share]


@damage("subjects with no visits", 0.08, only=JOINT, needs=("two tables",), bars=_CARRIED, forgoes=("brute",))
def _no_visits(tables, rng):
    tables.data = tables.data[~tables.data.id.isin(_some(tables.event_data.id, rng))]


@damage("visits of strangers", 0.05, only=JOINT, needs=("two tables",), may=LEFT_OUT, forgoes=("brute",))
def _strangers(tables, rng):
    tables.data = pd.concat([tables.data, tables.data.head(2).assign(id=9999)])


def add_late_visits(plan, tables, rng, **values):
    late = tables.data.dropna(subset="id").drop_duplicates("id").sample(5, random_state=rng)
    tables.data = pd.concat([tables.data, late.assign(time=1.1 * plan.span, **values)])


@feature("visits after the exit", 0.1, only=JOINT, group="late", forgoes=("brute",))
def _late_visits(plan, rng):
    plan.options["after_event"] = "drop"
    plan.damages.append(partial(add_late_visits, plan))


@feature("empty visits after the exit", 0.05, only=JOINT, group="late", forgoes=("brute",))
def _empty_late_visits(plan, rng):
    plan.damages.append(partial(add_late_visits, plan, **{one.name: np.nan for one in plan.responses}))


@feature("every visit after the exit", 0.06, only=JOINT, group="late", bars=_CARRIED, forgoes=("brute",))
def _only_late_visits(plan, rng):
    def postpone(tables, rng):
        data = tables.data
        data["time"] += 1.1 * plan.span * data.id.isin(_some(data.id.dropna(), rng))

    plan.options["after_event"] = "drop"
    plan.damages.append(postpone)


def _relabel(label, tables, rng):
    for table in tables:
        table["id"] = pd.Series([label(int(one)) for one in table.id], index=table.index)


_IDS = {
    "text ids": lambda number: f"Ü {number:04}/b",
    "padded ids": lambda number: f"{number:05}",
    "huge ids": lambda number: 2**62 + number,
    "fractional ids": lambda number: (number - 20) / 8,
    "tuple ids": lambda number: (f"site {number % 3}", number),
}
for _name, _label in _IDS.items():
    disguise(_name, 0.05, group="ids")(partial(_relabel, _label))


@disguise("categorical ids", 0.05, group="ids")
def _categorical_ids(tables, rng):
    for table in tables:
        table["id"] = pd.Categorical(table.id, [-1, *rng.permutation(table.id.unique())])


@disguise("decimal columns", 0.06, group="types")
def _decimals(tables, rng):
    for name in ("time", responses_of(tables.data)[0]):
        tables.data[name] = tables.data[name].map(lambda value: Decimal(str(value)), na_action="ignore")


def _nullable(backend, tables, rng):
    for table in tables:
        for name in table.columns.drop("id"):
            table[name] = table[name].convert_dtypes(dtype_backend=backend)


disguise("nullable columns", 0.06, group="types")(partial(_nullable, "numpy_nullable"))
disguise("arrow columns", 0.06, group="types")(partial(_nullable, "pyarrow"))


@disguise("small integers", 0.06, group="types")
def _small_integers(tables, rng):
    for table in tables:
        for name in table.select_dtypes("integer").columns.drop("id", errors="ignore"):
            table[name] = pd.to_numeric(table[name], downcast="unsigned")


@disguise("labelled outcome", 0.03, needs=BINARY, group="types")
def _labelled_outcome(tables, rng):
    tables.data["y1"] = tables.data.y1.map({0: "no", 1: "yes"})


@disguise("categorical factor", 0.06, needs=("factor",), group="types")
def _categorical_factor(tables, rng):
    for table in tables:
        table["site"] = pd.Categorical(table.site, ["abroad", "east", "north", "west"])


@disguise("shuffled rows", 0.3, group="container")
def _shuffle(tables, rng):
    shuffled = tables.map(lambda table: table.sample(frac=1, random_state=rng).rename(index="row {}".format))
    tables.data = shuffled.data
    tables.event_data = shuffled.event_data


def _container(convert, plan, rng):
    plan.convert = convert


for _name, _convert in {
    "polars": polars.from_pandas,
    "pyarrow": partial(pyarrow.Table.from_pandas, preserve_index=False),
}.items():
    feature(_name, 0.06, group="container", bars=("tuple ids", "categorical ids"))(
        partial(_container, _convert)
    )
