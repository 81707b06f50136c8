import numpy as np
import pandas as pd
import pytest

import jointmix as jm
from tests.histories import illness_study

EVENTS = {"ill": ("onset", "fell_ill"), "dead": ("last", "died")}


def wide_of(rows):
    by_id = rows.groupby("id")
    return pd.DataFrame(
        {
            "x": by_id.x.first(),
            "onset": by_id.stop.first(),
            "fell_ill": (by_id.after.first() == "ill") * 1,
            "last": by_id.stop.last(),
            "died": (by_id.after.last() == "dead") * 1,
        }
    ).reset_index()


def test_it_gives_back_the_rows_that_made_a_wide_table():
    _, rows = illness_study(100)
    wide = wide_of(rows)
    pd.testing.assert_frame_equal(
        jm.spells(wide, EVENTS, "id", initial="well")[rows.columns], rows, check_dtype=False
    )
    blanks = wide.assign(onset=wide.onset.where(wide.fell_ill == 1))
    found = jm.spells(blanks, EVENTS | {"ill": "onset"}, "id", initial="well")
    pd.testing.assert_frame_equal(found[rows.columns], rows, check_dtype=False)


def test_a_tie_is_refused_or_resolved_in_the_listed_order():
    wide = pd.DataFrame({"id": [4], "onset": 3.0, "fell_ill": 1, "last": 3.0, "died": 1})
    with pytest.raises(jm.DataError, match="Two events are at one time for id 4"):
        jm.spells(wide, EVENTS, "id")
    found = jm.spells(wide, EVENTS, "id", tie=0.5)
    assert (found.stop.tolist(), found.after.tolist()) == ([2.5, 3.0], ["ill", "dead"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"onset": 5.0}, "after the end of follow-up for id 4"),
        ({"onset": np.nan}, "`onset` is missing for id 4"),
        ({"onset": 0.0}, "at or before the start"),
        ({"died": 2}, "`died` is not 0 or 1"),
        ({"stop": 1}, "already has a column `stop`"),
    ],
)
def test_a_mistake_names_the_id(values, message):
    wide = pd.DataFrame({"id": [4], "onset": 1.0, "fell_ill": 1, "last": 3.0, "died": 1} | values)
    with pytest.raises(jm.DataError, match=message):
        jm.spells(wide, EVENTS, "id")


def test_an_event_that_is_censored_early_is_warned_of():
    wide = pd.DataFrame({"id": [4], "onset": 1.0, "fell_ill": 0, "last": 3.0, "died": 1})
    with pytest.warns(jm.DataWarning, match="censored before the end of follow-up for id 4"):
        assert jm.spells(wide, EVENTS, "id").after.tolist() == ["dead"]
