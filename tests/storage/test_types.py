"""Whatever type of column, id or index can be fitted can be saved and loaded."""

import datetime
import enum
import json
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jointmix as jm
from jointmix.storage.values import from_json, to_json

SLEEP = jm.datasets.load("sleepstudy").head(60)
NUMBER = pd.Series(np.arange(60) // 10)
START = pd.Timestamp("2020-01-01")
MONTHS = START + pd.to_timedelta(40 * NUMBER, "D")
Arm = enum.Enum("Arm", "A B C D E F")


def each(make):
    return pd.Series([make(number) for number in NUMBER], dtype=object)


LABELS = {
    "tuple": each(lambda n: ("site", n)),
    "nested tuple": each(lambda n: (datetime.date(2020, 1, n + 1), (Decimal(n), b"a"))),
    "bytes": each(lambda n: bytes([200 + n])),
    "uuid": each(lambda n: uuid.UUID(int=n)),
    "mixed": each(lambda n: n if n % 2 else f"p{n}"),
    "time": each(datetime.time),
    "period": MONTHS.dt.to_period("M"),
    "interval": pd.cut(NUMBER, 6),
    "decimal categories": each(lambda n: Decimal(n) / 4).astype("category"),
    "enumeration": pd.Series(pd.Categorical.from_codes(NUMBER, list(Arm))),
    "text": each(lambda n: f"p{n}").astype("string"),
    "arrow text": each(lambda n: f"p{n}").astype(pd.ArrowDtype(pa.string())),
}
IDS = LABELS | {
    "decimal": each(lambda n: Decimal(n) / 4),
    "fraction": each(lambda n: Fraction(n, 3)),
    "date": MONTHS.dt.date,
    "nanoseconds": MONTHS.astype("datetime64[ns]") + pd.Timedelta(1, "ns"),
    "seconds": MONTHS.astype("datetime64[s]"),
    "summer time": MONTHS.dt.tz_localize("Europe/Paris"),
    "unnamed zone": MONTHS.dt.tz_localize("dateutil/Europe/Paris"),
    "arrow date": MONTHS.dt.date.astype(pd.ArrowDtype(pa.date32())),
    "arrow time stamp": MONTHS.astype(pd.ArrowDtype(pa.timestamp("ms"))),
    "duration": MONTHS - START,
    "long": (NUMBER.astype("uint64") + 2**63 + 1).astype("UInt64"),
    "longer": each(lambda n: 10**30 + n),
    "single precision": NUMBER.astype("float32") / 10,
    "infinite": NUMBER.replace(5, np.inf),
}
NUMBERS = {
    "decimal": SLEEP.Days.map(Decimal).mask(SLEEP.index == 3, None),
    "arrow decimal": SLEEP.Days.map(Decimal).astype(pd.ArrowDtype(pa.decimal128(5, 2))),
    "nullable": SLEEP.Days.astype("Int8").mask(SLEEP.index == 3),
    "nullable floats": SLEEP.Days.astype("Float32").mask(SLEEP.index == 3),
    "nullable truth": (SLEEP.Days > 4).astype("boolean").mask(SLEEP.index == 3),
    "objects": SLEEP.Days.astype(object).mask(SLEEP.index == 3, 2.5),
    "sparse": SLEEP.Days.astype(pd.SparseDtype(float, 0.0)),
    "half precision": SLEEP.Days.astype("float16"),
}


def assert_comes_back(data, folder, formula="Reaction ~ Days + (1 | Subject)"):
    fit = jm.glmm(formula, data)
    fit.save(folder / "fit.json", include_subjects=True)
    loaded = jm.load(folder / "fit.json")
    assert loaded.summary() == fit.summary()
    np.testing.assert_allclose(loaded.predict(data), fit.predict(data))
    np.testing.assert_allclose(loaded.predict(), fit.predict())
    return fit, loaded


@pytest.mark.parametrize("kind", [kind for kind in IDS if kind != "enumeration"])
def test_ids_and_row_labels(kind, tmp_path):
    data = SLEEP.assign(Subject=IDS[kind]).set_axis(pd.Index(IDS[kind], name="row"))
    fit, loaded = assert_comes_back(data, tmp_path)
    assert list(loaded.ranef().index) == list(fit.ranef().index)
    assert list(loaded.predict().index) == list(data.index)


@pytest.mark.parametrize("kind", LABELS)
def test_levels(kind, tmp_path):
    data = SLEEP.assign(arm=LABELS[kind].take(np.arange(60) % 3 * 10).array)
    assert_comes_back(data, tmp_path, "Reaction ~ arm + (1 | Subject)")


@pytest.mark.filterwarnings("ignore::jointmix.DataWarning")
@pytest.mark.parametrize("kind", NUMBERS)
def test_numbers(kind, tmp_path):
    assert_comes_back(SLEEP.assign(Days=NUMBERS[kind]), tmp_path)


def test_several_levels_of_row_labels(tmp_path):
    data = SLEEP.set_axis(pd.MultiIndex.from_arrays([MONTHS, IDS["text"], SLEEP.Days], names=["a", None, 3]))
    fit, loaded = assert_comes_back(data, tmp_path)
    pd.testing.assert_series_equal(loaded.predict(), fit.predict())


@pytest.mark.parametrize("id_type", [pl.Decimal(8, 1), pl.Date, pl.Duration("ms"), pl.Datetime("ns", "UTC")])
def test_polars_and_arrow(id_type, tmp_path):
    data = pl.from_pandas(SLEEP).cast({"Reaction": pl.Decimal(9, 4), "Subject": id_type})
    assert_comes_back(data, tmp_path)
    assert_comes_back(data.to_arrow(), tmp_path)


@pytest.mark.parametrize("names", [("label", "code"), ("$", "value")])
def test_columns_may_have_the_names_of_the_formats_own_keys(names, tmp_path):
    data = SLEEP.rename(columns=dict(zip(["Reaction", "Subject"], names, strict=True)))
    assert_comes_back(data, tmp_path, f"`{names[0]}` ~ 1 + (1 | `{names[1]}`)")


CELLS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    st.decimals(allow_nan=False),
    st.dates(),
    st.datetimes(),
    st.times(),
    st.timedeltas(),
    st.uuids(),
)


@settings(derandomize=True, deadline=None)
@given(
    st.recursive(CELLS, lambda inner: st.tuples(inner, inner) | st.dictionaries(CELLS, inner), max_leaves=5)
)
def test_values_come_back_equal_and_of_their_type(value):
    back = json.loads(json.dumps(to_json(value), allow_nan=False), object_hook=from_json)
    assert back == value
    assert type(back) is type(value)
