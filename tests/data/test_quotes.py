"""Whatever its cells hold, a text file is read with all its rows or refused."""

import csv
import io
import random

import pytest

import jointmix as jm

PIECES = [
    '"',
    '"',
    "\n",
    "\n",
    ",",
    ";",
    "\t",
    "|",
    " ",
    "'",
    "see",
    "5",
    "≥65",
    "Zürich",
    "身長",
    "боль",
    "ألم",
]


def random_file(seed):
    """Its columns, its text and its delimiter."""
    rng = random.Random(seed)
    size, delimiter = rng.choice([3, 8, 30, 120]), rng.choice(",;\t|")
    columns = {"id": list(range(1, size + 1)), "y": [rng.randrange(4000) / 4 + 0.5 for _ in range(size)]}
    for name in ("note", "備考")[: rng.randint(1, 2)]:
        cells = ["".join(rng.choices(PIECES, k=rng.randrange(7))) for _ in range(size)]
        columns[name] = [rng.choice([f"a{cell}", f"{cell}z", "ok"]) for cell in cells]
    columns = dict(rng.sample(list(columns.items()), len(columns)))
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL])
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=rng.choice(["\n", "\r\n"]))
    writer.writerows([list(columns), *zip(*columns.values(), strict=True)])
    return columns, text.getvalue(), delimiter


def read(folder, text):
    (folder / "data.csv").write_bytes(text.encode())
    return jm.read(folder / "data.csv")


def test_an_undamaged_file_is_read_exactly(tmp_path):
    for seed in range(150):
        columns, text, _ = random_file(seed)
        trimmed = {
            name: [cell.strip() if isinstance(cell, str) else cell for cell in cells]
            for name, cells in columns.items()
        }
        assert read(tmp_path, text).to_dict("list") == trimmed, seed


def test_a_damaged_file_has_all_its_rows_or_is_refused(tmp_path):
    outcomes = set()
    for seed in range(300):
        columns, text, delimiter = random_file(seed)
        rng, marks = random.Random(-seed), ['"', '"', "\n", delimiter]
        # Damage matters most beside the characters that give a file its shape.
        place = rng.choice([at for at, one in enumerate(text) if one in marks]) + rng.randint(0, 1)
        new, removed = rng.choice([("", 1), (rng.choice(marks), 0), (rng.choice(marks), 1)])
        try:
            rows = len(read(tmp_path, text[:place] + new + text[place + removed :]))
        except jm.DataError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert rows == len(columns["id"]), seed
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    "rows",
    [
        ['1,2,"', "2,3,x", '3,4,"'],
        ['1,",2', '2,",3'],
        ['",a,b', "c,d,e", '",f,g'],
        ['1,"a, b","', "2,c,d", "", '3,"e, f"," '],
        ['1,2,"see chart', "2,3,x", '3,4,5"'],
    ],
)
def test_marks_that_pair_up_across_rows_are_refused(rows, tmp_path):
    with pytest.raises(jm.DataError, match="row 3 has a stray quotation mark"):
        read(tmp_path, "\n".join(["a,b,c", "0,0,0", *rows, "9,9,9"]))


@pytest.mark.parametrize("note", ["seen\ntired, pale", "a;b\nc;d\ne;f", "\nlate", "1, 2\n3, 4"])
def test_a_note_of_several_lines_is_one_cell(note, tmp_path):
    assert list(read(tmp_path, f'who,note\nAnn,"{note}"\nBo,"{note}"\n').note) == [note.strip()] * 2
