"""Each file in tests/saved was written by the release of its format, beside what that release computed."""

import json

import numpy as np
import pytest

import jointmix as jm
from tests.saved.kinds import FOLDER, kinds, results

FILES = sorted(path.name for path in (FOLDER / "results").iterdir())
KINDS = kinds()


def assert_as_recorded(fit, file):
    expected = json.loads((FOLDER / "results" / file).read_text())
    found = results(fit, KINDS[file.rpartition("-")[0]])
    assert found.pop("names") == expected.pop("names")
    np.testing.assert_allclose(found.pop("estimates"), expected.pop("estimates"), rtol=1e-9)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("file", FILES)
def test_a_saved_fit_gives_what_it_gave_and_can_be_saved_again(file, tmp_path):
    fit = jm.load(FOLDER / file)
    assert_as_recorded(fit, file)
    assert fit._kept.fingerprint == fit._fingerprint
    fit.save(tmp_path / "again.json", include_subjects=True)
    assert_as_recorded(jm.load(tmp_path / "again.json"), file)


@pytest.mark.parametrize(
    ("file", "shown"),
    [
        ("operators-1.json", "I(2 * Days % 3) + I(Days + 1 in c(1, 5))"),
        ("unlinked-1.json", "age + value(bili) - value(albumin)"),
        ("weights-1.json", "w (frequency)"),
    ],
)
def test_the_summary_states_what_was_fitted(file, shown):
    assert shown in jm.load(FOLDER / file).summary()


def test_subjects_that_were_left_out_are_still_listed():
    dropped = jm.load(FOLDER / "late-visits-1.json").dropped
    assert list(dropped[dropped.what == "subject"].id) == [1, 3, 4]
