"""A file as people save it gives the fit of the clean table."""

import os

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import jointmix as jm
from jointmix.cli.spreadsheet import spreadsheet_csv
from tests import simulated
from tests.support import assert_same, cohort_fit, grouped

DATA = simulated.cohort(60, 1, visits=4)[["id", "time", "exit", "status", "x", "y1"]]
DATA = DATA.assign(y1=DATA.y1.mask(DATA.index % 9 == 4), site=np.where(DATA.id % 3, "Zürich", "Genève"))
CLEAN = DATA.to_csv(index=False, lineterminator="\n")
EVENT = "Surv(exit, status == 1) ~ site + value(y1)"
TEXTS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "utf-16": DATA.to_csv(index=False, sep="\t").encode("utf-16"),
    "semicolons": DATA.to_csv(index=False, sep=";", decimal=",").encode(),
    "stated delimiter": ("sep=;\n" + DATA.to_csv(index=False, sep=";", decimal=",")).encode(),
    "quoted decimal commas": DATA.to_csv(index=False, decimal=",").encode(),
    "all quoted": DATA.to_csv(index=False, quoting=1).encode(),
    "title": ("Trial 12, exported today\n\n" + CLEAN).encode(),
    "padded title": ("Trial 12,,,,,,\n,,,,,,\n" + CLEAN).encode(),
    "empty rows": ("\n" + CLEAN.replace("\n3,", "\n\n,,,,,,\n3,") + ",,,,,,\n\n").encode(),
    "trailing commas": CLEAN.replace("\n", ",,\n").encode(),
    "NA": DATA.to_csv(index=False, na_rep="NA").encode(),
    "dots": DATA.to_csv(index=False, na_rep=".").encode(),
    "padded cells": CLEAN.replace(",", " , ").encode(),
    "row names": DATA.to_csv().encode(),
    "unnamed row names": DATA.to_csv(sep="\t", index_label=False).encode(),
    "zero-padded ids": DATA.assign(id=DATA.id.map("{:03}".format)).to_csv(index=False).encode(),
    "truth values": DATA.assign(status=np.where(DATA.status, "TRUE", "FALSE")).to_csv(index=False).encode(),
}
WRITERS = {
    "data.xlsx": lambda path: DATA.to_excel(path, index=False),
    "offset.xlsx": lambda path: DATA.to_excel(path, index=False, startrow=3, startcol=2, na_rep="NA"),
    "data.parquet": DATA.to_parquet,
    "data.dta": lambda path: pyreadstat.write_dta(DATA, path),
    "data.sav": lambda path: pyreadstat.write_sav(DATA, path),
    "data.xpt": lambda path: pyreadstat.write_xport(DATA, path),
    "data.sas7bdat": lambda path: pyreadstat.write_sas7bdat(DATA, path),
    "labelled.sav": lambda path: pyreadstat.write_sav(
        DATA.assign(site=np.where(DATA.id % 3, 2, 1)),
        path,
        variable_value_labels={"site": {1: "Zoo", 2: "Alp"}, "status": {0: "living", 1: "dead"}},
    ),
}


@pytest.fixture(scope="module")
def clean():
    return cohort_fit(DATA, event=EVENT)


def written(tmp_path, text):
    (tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / "data.csv"


@pytest.mark.parametrize("form", TEXTS)
def test_text_forms(form, clean, tmp_path):
    fit = cohort_fit(jm.read(written(tmp_path, TEXTS[form])), event=EVENT)
    assert_same(clean, fit, within=1e-6)
    assert "event: site[T.Zürich]" in fit.params


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats(name, clean, tmp_path):
    WRITERS[name](str(tmp_path / name))
    fit = cohort_fit(jm.read(tmp_path / name), event=EVENT)
    assert_same(clean, fit, within=1e-6)
    fit.save(tmp_path / "model.json", include_subjects=True)
    assert jm.load(tmp_path / "model.json").compare_plugin().equals(fit.compare_plugin())


def test_a_parquet_folder(clean, tmp_path):
    for start in range(2):
        DATA.iloc[start::2].to_parquet(tmp_path / f"{start}.parquet")
    assert_same(clean, cohort_fit(jm.read(tmp_path), event=EVENT), within=1e-6)


def test_cells_keep_their_meaning(tmp_path):
    table = jm.read(
        written(
            tmp_path,
            "id,sex,late,long,wide\n" + '007,F,1,9007199254740993,"1,234.5"\n' * 5000 + "7,T,2.5,,12\n",
        )
    )
    assert (list(table.id.unique()), list(table.sex.unique())) == (["007", "7"], ["F", "T"])
    assert (table.late.iloc[-1], table.long.iloc[0], table.wide.iloc[0]) == (2.5, 9007199254740993, 1234.5)


def test_a_doubtful_decimal_mark_is_settled_by_the_delimiter_or_asked_for(tmp_path):
    path = written(tmp_path, "a;b\n1.234;0,5\n2.500;3\n")
    assert list(jm.read(path).a) == ["1.234", "2.500"]
    assert list(jm.read(path, decimal=",").a) == [1234, 2500]
    assert list(jm.read(written(tmp_path, "a,b\n1.234,5\n2.500,3\n")).a) == [1.234, 2.5]
    path = written(tmp_path, "y;g\n1,234;1\n2,500;1\n7,100;2\n3,900;2\n")
    with pytest.raises(jm.DataError, match="decimal"):
        jm.glmm("y ~ 1 + (1 | g)", jm.read(path))
    assert [jm.read(path, decimal=mark).y.iloc[0] for mark in ",."] == [1.234, 1234]


def test_a_stray_cell_is_named_by_its_row_in_the_file(tmp_path):
    text = "Title\n\n" + DATA.assign(y1=DATA.y1.astype(object).mask(DATA.index == 20, "<0.1")).to_csv(
        index=False
    )
    assert "<0.1" in text.splitlines()[23]
    with pytest.raises(jm.DataError, match=r"'<0\.1' in file row 24"):
        cohort_fit(jm.read(written(tmp_path, text)))


def test_dates_are_named_with_the_remedy(tmp_path):
    data = DATA.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.time.round(), "D"))
    data.to_excel(tmp_path / "data.xlsx", index=False)
    for path in (tmp_path / "data.xlsx", written(tmp_path, data.to_csv(index=False, date_format="%d/%m/%Y"))):
        with pytest.raises(jm.DataError, match=r"`time` holds dates.*365\.25"):
            cohort_fit(jm.read(path))


def test_a_workbook_with_several_tables_needs_a_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        DATA.to_excel(book, sheet_name="visits", index=False)
        DATA.head(3).to_excel(book, sheet_name="draft", index=False)
    with pytest.raises(jm.DataError, match="`visits`, `draft`"):
        jm.read(tmp_path / "book.xlsx")
    assert len(jm.read(tmp_path / "book.xlsx", sheet="draft")) == 3


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("a.csv", b"", "empty"),
        ("a.csv", b"1,2\n3,4\n", "numbers where the column names"),
        ("a.csv", b"a,b,a\n1,2,3\n", "more than one column is called `a`"),
        ("a.csv", b"a,b,c\n1,2,3\n1,2\n4,5,6\n", "row 3 has 2 cells"),
        ("a.csv", b"a,b,c\n1,2,3\n1,2,5,3\n4,5,6\n", "row 3 has 4 cells"),
        *(
            (f"a.{ending}", b"nothing of the kind", "Cannot read")
            for ending in ("xlsx", "parquet", "sav", "sas7bdat")
        ),
    ],
)
def test_a_bad_file_is_named(name, content, named, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(jm.DataError, match=named):
        jm.read(tmp_path / name)


def test_text_that_a_spreadsheet_would_run_stays_text():
    table = pd.DataFrame({"=id": ["=1+1", "@x", "-a", "ok"], "value": [-1.5, 2, 3, 4]})
    assert spreadsheet_csv(table).split() == ["'=id,value", "'=1+1,-1.5", "'@x,2.0", "'-a,3.0", "ok,4.0"]


def test_parquet_files_need_not_have_the_same_types(tmp_path):
    grades = ["none", "mild", "bad"]
    parts = {
        "site=2/a.parquet.gzip": {
            "id": np.uint8([1]),
            "x": [1],
            "note": [None],
            "arm": pd.Categorical(["z"]),
            "grade": pd.Categorical(["bad"], ordered=True),
        },
        "site=10/000000_0": {"id": np.int16([300]), "x": [0.25], "note": ["a"], "arm": pd.Categorical(["b"])},
        "site=__HIVE_DEFAULT_PARTITION__/c.parquet": {
            "id": [3],
            "grade": pd.Categorical(["mild"], grades, ordered=True),
        },
        "empty.parquet": {},
    }
    for name, columns in parts.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pd.DataFrame(columns).to_parquet(tmp_path / name)
    for name in ("_SUCCESS", "README.txt", ".a.parquet.crc"):
        (tmp_path / name).write_text("done")
    table = jm.read(tmp_path).sort_values("id")
    np.testing.assert_array_equal(
        table[["id", "x", "site"]].astype(float), [[1, 1, 2], [3, np.nan, np.nan], [300, 0.25, 10]]
    )
    assert list(table.note.isna()) == [True, True, False]
    assert list(table.arm.cat.categories) == ["b", "z"]
    assert table.grade.dtype == pd.CategoricalDtype(grades, ordered=True)


def test_a_bad_parquet_folder_is_named(tmp_path):
    with pytest.raises(jm.DataError, match="no Parquet files"):
        jm.read(tmp_path)
    for name, value in (("a", 1), ("b", True)):
        pd.DataFrame({"y": [value]}).to_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(jm.DataError, match=r"`y` is int64 in .*a.parquet but bool in .*b.parquet"):
        jm.read(tmp_path)
    (tmp_path / "b.parquet").write_bytes(b"")
    with pytest.raises(jm.DataError, match=r"b.parquet is not a Parquet file"):
        jm.read(tmp_path)


@pytest.mark.parametrize("first", ["3.1", "3.100"])
def test_ids_that_are_the_same_as_numbers_are_not_merged(first, tmp_path):
    rows = [f"{name},{y}" for name in (first, "3.10", "4.2") for y in ("1.5", "1.50", name[0])]
    (path := tmp_path / "data.csv").write_text("\n".join(["id,y", *rows]))
    with pytest.raises(jm.DataError, match=r"made codes like 3.1 and 3.10 the same.*text='id'"):
        jm.glmm("y ~ (1 | id)", jm.read(path).query("y > 0"))
    with pytest.raises(jm.DataError, match="text='id'"):
        jm.glmm("y ~ C(id) + (1 | g)", jm.read(path).assign(g=[1, 2, 3] * 3))
    assert jm.glmm("y ~ (1 | id)", jm.read(path, text="id")).n_subjects == 3


def test_a_label_that_looks_like_a_number_is_still_that_label(tmp_path):
    data = grouped().assign(site=lambda d: np.array(["A1", "01", "10"])[d.g % 3])
    fit, new = jm.glmm("normal ~ C(site) + (1 | g)", data), data.query("site == '10'")
    new.to_csv(path := tmp_path / "new.csv", index=False)
    assert list(fit.predict(jm.read(path))) == list(fit.predict(new))


ARMS, GRADES = {1: "Placebo", 2: "Low", 3: "High"}, {0: "none", 1: "mild", 2: "bad", 3: "dire"}
CODES = grouped()[["g", "t", "normal", "grade"]].assign(arm=lambda d: 1 + d.g % 3)


def labelled(folder, data=CODES):
    pyreadstat.write_sav(data, folder / "data.sav", variable_value_labels={"arm": ARMS, "grade": GRADES})
    return jm.read(folder / "data.sav")


@pytest.mark.parametrize(
    "term", ["C(arm)", "C(arm, ref=2)", "I(arm == 2)", "I(arm %in% c(2, 3))", "as.numeric(arm)", "grade"]
)
def test_codes_and_their_labels_predict_alike(term, tmp_path):
    both = labelled(tmp_path).assign(grade=CODES.grade)
    from_codes = jm.glmm(f"normal ~ {term} + (1 | g)", CODES)
    jm.glmm(f"normal ~ {term} + (1 | g)", both).save(tmp_path / "model.json")
    from_labels, expected = jm.load(tmp_path / "model.json"), from_codes.predict(CODES, "zero")
    for new in (CODES, labelled(tmp_path), CODES.assign(arm=CODES.arm.map(ARMS))):
        np.testing.assert_allclose(from_labels.predict(new, "zero"), expected, atol=1e-6)
    np.testing.assert_allclose(from_codes.predict(labelled(tmp_path), "zero"), expected)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "ordinal"])
def test_a_labelled_response_counts_as_its_codes(family, tmp_path):
    fits = (jm.glmm("grade ~ t + (1 | g)", data, family) for data in (CODES, labelled(tmp_path)))
    np.testing.assert_allclose(*(fit.predict() for fit in fits))


def test_a_stray_code_leaves_a_factor_and_a_scale_stays_numbers(tmp_path):
    table = labelled(tmp_path, CODES.assign(arm=CODES.arm.where(CODES.index > 0, 4), grade=3 * (CODES.g % 4)))
    assert list(table.arm.cat.categories) == [*ARMS.values(), "4"]
    assert table.grade.dtype == float


@pytest.mark.skipif(os.name != "posix", reason="makes links")
def test_linked_parquet_folders_are_read(tmp_path):
    for folder in ("table/site=1", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        DATA.to_parquet(tmp_path / folder / "part.parquet")
    (tmp_path / "table/site=2").symlink_to(tmp_path / "elsewhere")
    assert len(jm.read(tmp_path / "table")) == 2 * len(DATA)
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "table")
    with pytest.raises(jm.DataError, match="link to a folder that holds it"):
        jm.read(tmp_path / "table")


def test_two_spellings_of_a_measurement_are_harmless(tmp_path):
    CODES.assign(dose=np.array(["0.5", "0.50", "2.5"])[CODES.g % 3]).to_csv(path := tmp_path / "data.csv")
    table = jm.read(path)
    grouped_here = jm.glmm("normal ~ C(dose > 1) + (1 | g)", table)
    assert_same(
        grouped_here, jm.glmm("normal ~ C(dose) + (1 | g)", table.assign(dose=1.0 * (table.dose > 1)))
    )


def test_value_labels_agree_with_their_text_in_another_table(tmp_path):
    WRITERS["labelled.sav"](str(tmp_path / "data.sav"))
    visits, model = jm.read(tmp_path / "data.sav"), {"markers": "y1 ~ site + (1 | id)", "event": EVENT}
    events = visits.drop_duplicates("id")[["id", "site"]].assign(
        site=lambda d: ["".join(one) for one in d.site]
    )
    assert cohort_fit(visits, event_data=events, **model).llf == pytest.approx(
        cohort_fit(visits, **model).llf
    )
