"""Files and columns that are read as their owner meant, or refused with the remedy."""

import struct
import zipfile
from types import SimpleNamespace

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from distributed import Client

import jointmix as jm
from jointmix.cli.actions import read_tables
from jointmix.cli.options import DataOptions, gather
from jointmix.data.table import Table


def written(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


def workbook(folder, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


@pytest.mark.parametrize(("cell", "named"), [("#DIV/0!", "#DIV/0!"), ("=A3*2", "formula")])
def test_a_cell_with_no_value_is_an_error_where_it_is_used(cell, named, tmp_path):
    table = Table(jm.read(workbook(tmp_path, ["id", "y", "z"], [1, 1.5, "#N/A"], [2, cell, 4], [3, 2, 5])))
    np.testing.assert_array_equal(table.column("z"), [np.nan, 4, 5])
    with pytest.raises(jm.DataError, match=f"`y` has {named}.* in file row 3"):
        table.column("y")


def test_a_computed_formula_and_an_odd_time_stamp_are_fine(tmp_path):
    path = workbook(tmp_path, ["id", "y"], [1, "=A2*2"], [2, 5])
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "odd.xlsx", "w") as copy:
        for entry in source.infolist():
            content = source.read(entry).replace(b"<v />", b"<v>2</v>").replace(b"<v></v>", b"<v>2</v>")
            # Its flags promise three times, but it holds two.
            entry.extra = struct.pack("<HHBII", 0x5455, 9, 7, 0, 0)
            copy.writestr(entry, content)
    assert list(jm.read(tmp_path / "odd.xlsx").y) == [2, 5]


def test_the_folders_catalog_labels_a_sas_file(tmp_path, monkeypatch):
    path = tmp_path / "trial.sas7bdat"
    pyreadstat.write_sas7bdat(pd.DataFrame({"arm": [2.0, 1.0]}), str(path), variable_format={"arm": "ARMF"})
    (tmp_path / "formats.sas7bcat").write_text("damaged")
    with pytest.raises(jm.DataError, match=r"formats\.sas7bcat is unreadable"):
        jm.read(path)
    # Only SAS writes catalogs. pyreadstat ends the names of their formats with a point.
    catalog = SimpleNamespace(value_labels={"ARMF.": {1.0: "Placebo", 2.0: "Active"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: (None, catalog))
    arm = jm.read(path).arm
    assert list(arm) == ["Active", "Placebo"]
    assert list(arm.cat.categories) == ["Placebo", "Active"]


@pytest.mark.parametrize(
    "data",
    [
        pl.DataFrame({"x": pl.Series([3, 1, 3], dtype=pl.Int128)}),
        pd.DataFrame({"x": np.array([3, 1, 3], ">i4")}),
        pd.DataFrame({"x": np.array([3, 1, 3], ">f8")}),
    ],
)
def test_wide_and_big_endian_numbers(data):
    assert list(Table(data).numbers("x", "a dose")) == [3, 1, 3]
    assert list(Table(data).keys("x").codes) == [1, 0, 1]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("use", [Table.column, Table.keys])
def test_a_column_of_lists_is_named(make, use):
    with pytest.raises(jm.DataError, match="`x` must hold one number or label in each row"):
        use(Table(make({"x": [[1, 2], [3]]})), "x")


def test_polars_types_keep_their_order_and_digits():
    grades = ["none", "mild", "bad"]
    columns = {
        "grade": pl.Series(["bad", None], dtype=pl.Enum(grades)),
        "id": pl.Series([2**63 + 1, None], dtype=pl.UInt64),
    }
    table = Table(pl.DataFrame(columns))
    grade = table.column("grade")
    assert (list(grade.levels), list(grade.codes), grade.order) == (grades, [2, -1], "ordered")
    assert table.keys("id").levels.tolist() == [2**63 + 1]


def test_each_table_has_its_header_and_encoding(tmp_path):
    written(tmp_path / "a.csv", "by,Łukasz\nid,sex\n1,żeńska\n", "cp1250")
    written(tmp_path / "b.csv", "a,b\nc,d\nid,sex\n1,жен\n", "cp1251")
    text = 'data = "a.csv"\nevent_data = "b.csv"\nheader = 2\nencoding = "cp1250"\nevent_header = 1\n'
    keys = gather(
        written(tmp_path / "model.toml", text), DataOptions(event_header=3, event_encoding="cp1251")
    )
    assert [list(table.sex) for table in read_tables(keys).values()] == [["żeńska"], ["жен"]]


@pytest.mark.parametrize("given", [{"header": 0}, {"header": "2"}, {"encoding": "klingon"}, {"encoding": 5}])
def test_a_bad_header_or_encoding_is_named(given, tmp_path):
    with pytest.raises(jm.FormulaError, match=f"`{next(iter(given))}` must"):
        jm.read(written(tmp_path / "a.csv", "a\n1\n"), **given)


def test_text_takes_any_letter_case(tmp_path):
    assert list(jm.read(written(tmp_path / "a.csv", "ID,y\n3.1,1\n3.10,2\n"), text="id").ID) == [
        "3.1",
        "3.10",
    ]


@pytest.mark.parametrize("delimiter", "\t|")
def test_a_point_beside_decimal_commas_is_asked_about(delimiter, tmp_path):
    path = written(tmp_path / "a.txt", "cells dose\n1.234 0,5\n2.500 <3\n".replace(" ", delimiter))
    with pytest.raises(jm.DataError, match=r"`cells`.*decimal='\.' or decimal=','"):
        jm.read(path)
    assert list(jm.read(path, decimal=",").cells) == [1234, 2500]
    assert list(jm.read(path, decimal=".").cells) == [1.234, 2.5]


def test_an_english_file_with_tabs_just_reads(tmp_path):
    path = written(tmp_path / "a.tsv", "time\ty\tnote\n0\t1.234\tpale, tired\n1.125\t−2.500\tsites 1,2\n")
    assert jm.read(path)[["time", "y"]].to_dict("list") == {"time": [0, 1.125], "y": [1.234, -2.5]}


def test_a_workbooks_own_numbers_are_never_in_doubt(tmp_path):
    path = workbook(tmp_path, ["y", "sites"], [1.234, "1,2"], [250, "3"])
    assert list(jm.read(path).y) == [1.234, 250]


def test_ids_that_are_the_same_as_numbers_are_refused_on_a_cluster(tmp_path):
    rows = "".join(f"{name},{y}\n" for y in range(9) for name in ("3.1", "3.10", "4.2"))
    table = jm.read(written(tmp_path / "a.csv", "id,y\n" + rows))
    with (
        Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as client,
        pytest.raises(jm.DataError, match="text='id'"),
    ):
        jm.glmm("y ~ (1 | id)", dd.from_pandas(table, npartitions=3), client=client)


def test_a_row_of_totals_is_no_subject(tmp_path):
    with pytest.raises(jm.DataError, match="`id` is 'Total' in file row 4"):
        Table(jm.read(written(tmp_path / "a.csv", "id,y\n1,2\n2,3\nTotal,5\n"))).keys("id")
    assert len(Table(pd.DataFrame({"scale": ["Pain", "Total"]})).keys("scale").levels) == 2


@pytest.mark.parametrize("digit", ["０", "٣"])
def test_a_digit_of_another_script_does_not_make_a_factor(digit, tmp_path):
    rows = [f"{row % 7},{digit if row == 5 else row % 4}" for row in range(40)]
    (tmp_path / "data.csv").write_text("\n".join(["y,x", *rows]), encoding="utf-8")
    with pytest.raises(jm.DataError, match=f"`x` is mostly numbers, but has '{digit}' in file row 7"):
        jm.glmm("y ~ x", jm.read(tmp_path / "data.csv"))
