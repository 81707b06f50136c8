"""A level above the subject, against brute force and against fits that must agree with it."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import jointmix as jm
from jointmix.cli.actions import print_checks
from tests import brute, simulated
from tests.support import assert_same, cohort_fit

MARKER = "y1 ~ time + x + (1 | id) + (1 | centre)"
EVENT = "Surv(entry, exit, status) ~ arm + value(y1) + (1 | centre)"
SURVIVAL = "Surv(exit, status) ~ x + arm + (1 | centre)"
SDS = ("id: y1: Intercept", "centre: y1: Intercept", "centre: frailty: event: Intercept")


@pytest.fixture(scope="module")
def visits():
    return simulated.in_centres(
        60, 5, 2, marker_sd=0.8, frailty_sd=0.9, level=-3, visits=4, sds=(1.0, 0.01), latest_entry=2.0
    )


@pytest.fixture(scope="module")
def fit(visits):
    return cohort_fit(visits, markers=MARKER, event=EVENT, tolerance=1e-3)


@pytest.fixture(scope="module")
def subjects():
    return simulated.in_centres(240, 8, 1, frailty_sd=0.8).drop_duplicates("id")


class Grid:
    """Arrays have an axis for each of the subject's effect, the centre's in the marker, and its frailty."""

    def __init__(self, params):
        self.params = params
        own, shift, frailty = (brute.grid(brute.covariance(params, [name]), 0.2, 6.0) for name in SDS)
        self.shift, self.frailty = shift[0], frailty[0].T
        self.deviation = own[0][:, :, None] + self.shift
        self.own_mass = own[1][:, None, None]
        self.centre_mass = shift[1][:, None] + frailty[1]

    def line(self, rows, t):
        p = self.params
        return p["y1: Intercept"] + p["y1: x"] * rows.x.iloc[0] + p["y1: time"] * t + self.deviation

    def log_hazard(self, rows, t):
        p = self.params
        return (
            brute.weibull(p, t)
            + p["event: arm"] * rows.arm.iloc[0]
            + p["event: value(y1)"] * self.line(rows, t)
        )

    def log_survival(self, rows, stop):
        t, w = brute.time_nodes(0, stop)
        return -(np.exp(self.log_hazard(rows, t)) @ w)[:, :, None] * np.exp(self.frailty)

    def log_markers(self, rows):
        sd = self.params["dispersion: y1: sd"]
        errors = (rows.y1.to_numpy() - self.line(rows, rows.time.to_numpy())) / sd
        return (-(errors**2 + np.log(2 * np.pi)) / 2 - np.log(sd)).sum(axis=2, keepdims=True)

    def over_subject(self, logs):
        return special.logsumexp(logs + self.own_mass, axis=0)

    def of_centre(self, data):
        """The log integrands of its data, and of its members' survival to entry."""
        seen = entered = self.centre_mass
        for _, rows in data.groupby("id"):
            entry, exit, status = rows[["entry", "exit", "status"]].iloc[0]
            event = self.log_survival(rows, exit) + status * (self.log_hazard(rows, exit) + self.frailty)
            seen = seen + self.over_subject(self.log_markers(rows) + event)
            entered = entered + (self.over_subject(self.log_survival(rows, entry)) if entry else 0)
        return seen, entered

    def risk(self, rows, centre, landmark, time):
        logs = self.log_markers(rows) + self.own_mass + centre
        later, now = (special.logsumexp(logs + self.log_survival(rows, t)) for t in (time, landmark))
        return 1 - np.exp(later - now)


@pytest.fixture(scope="module")
def grid(fit):
    return Grid(dict(fit.params))


@pytest.fixture(scope="module")
def integrands(grid, visits):
    return [grid.of_centre(rows) for _, rows in visits.groupby("centre")]


def test_late_entry_conditions_the_whole_centre(fit, integrands):
    assert fit.integration.ok
    assert min(fit.params[f"sd({name})"] for name in SDS) > 0.2
    expected = sum(special.logsumexp(seen) - special.logsumexp(entered) for seen, entered in integrands)
    assert fit.llf == pytest.approx(expected, abs=1e-3)


def test_ranef_gives_the_centres_posterior_means(fit, grid, integrands):
    shares = np.array([special.softmax(seen) for seen, _ in integrands])
    found = fit.ranef().loc["centre"]
    np.testing.assert_allclose(found["y1: Intercept"], (shares * grid.shift).sum(axis=(1, 2)), atol=3e-3)
    frailties = (shares * grid.frailty).sum(axis=(1, 2))
    np.testing.assert_allclose(found["frailty: event: Intercept"], frailties, atol=3e-3)


def test_a_prediction_is_for_a_known_centre_or_over_a_new_one(fit, grid, integrands, visits, tmp_path):
    fit.save(tmp_path / "model.json")
    for centre, (seen, _) in enumerate(integrands[:2]):
        patient = pd.DataFrame({"id": -1, "time": [0.0, 1.0], "y1": [1.0, 1.4], "x": 1, "arm": centre})
        for model in (fit, jm.load(tmp_path / "model.json")):
            known, new = (
                model.predict_risk(patient.assign(centre=label), 1, [5], interval=None).iloc[0]
                for label in (centre, 99)
            )
            assert known.known_centre
            assert not new.known_centre
            # A centre's posterior is taken as normal.
            assert known.risk == pytest.approx(grid.risk(patient, seen, 1, 5), abs=4e-3)
            assert new.risk == pytest.approx(grid.risk(patient, grid.centre_mass, 1, 5), abs=1e-3)


def test_a_subject_in_two_centres_is_named(visits):
    moved = visits.assign(
        centre=visits.centre.mask(visits.index == visits.index[visits.id.duplicated()][0], 3)
    )
    with pytest.raises(jm.DataError, match=r"`centre` has more than one value for id \d+"):
        cohort_fit(moved, markers=MARKER, event=EVENT)


@pytest.mark.parametrize("option", [{"weights": "one"}, {"cluster": "arm"}, {"integration": "laplace"}])
def test_what_centres_exclude_is_named(visits, option):
    with pytest.raises(jm.FormulaError, match="centre"):
        cohort_fit(visits.assign(one=1), markers=MARKER, event=EVENT, **option)


def test_a_constant_hazard_with_a_random_slope_is_a_poisson_glmm(subjects):
    formula = "x + arm + (x || centre)"
    hazard = jm.survival(f"Surv(exit, status) ~ {formula}", subjects, baseline="exponential")
    counts = jm.glmm(f"status ~ {formula} + offset(log(exit))", subjects, "poisson")
    assert hazard.llf == pytest.approx(counts.llf - subjects.status @ np.log(subjects.exit), abs=0.01)
    assert hazard.params["event: arm"] == pytest.approx(counts.params["arm"], abs=0.01 * counts.bse["arm"])


def test_a_covariate_of_few_centres_has_few_degrees_of_freedom(subjects):
    large, small = (jm.survival(formula, subjects) for formula in (SURVIVAL, SURVIVAL.replace(" + arm", "")))
    df = large.tidy().set_index("term").df
    assert 3 < df["arm"] <= 8
    assert df["x"] > 100
    test = jm.compare(small, large).iloc[1]
    assert test.note.startswith("p-value from F(1, ")
    assert test.p_value > special.chdtrc(1, test.statistic)


def test_the_order_of_rows_and_the_centres_labels_do_not_matter(subjects):
    renamed = subjects.assign(centre=subjects.centre.map(dict(enumerate("hgfedcba")))).sample(
        frac=1, random_state=1
    )
    one, other = (jm.survival(SURVIVAL, data, baseline="cox") for data in (subjects, renamed))
    np.testing.assert_allclose(one.params, other.params, atol=1e-4)
    np.testing.assert_allclose(one.ranef().to_numpy(), other.ranef().sort_index().to_numpy()[::-1], atol=1e-3)


def test_a_centre_that_may_be_one_person_is_saved_only_with_the_subjects(subjects, tmp_path):
    eyes = subjects.assign(patient=[f"Patient {row // 2}" for row in range(len(subjects))])
    fit, path = jm.survival("Surv(exit, status) ~ x + (1 | patient)", eyes), tmp_path / "model.json"
    for included in (False, True):
        fit.save(path, include_subjects=included)
        assert ("Patient 7" in path.read_text()) == included
        assert (jm.load(path).predict_risk(eyes.head(2), 0, [5]).known_centre == included).all()


def test_a_known_centre_is_found_when_a_new_one_makes_the_column_text(subjects):
    fit, new = jm.survival(SURVIVAL, subjects), subjects.head(2)
    numbers, text = (fit.predict_risk(new.assign(centre=one), 0, [5]) for one in ([1, 99], ["1", "new"]))
    assert list(text.known_centre) == [True, False]
    pd.testing.assert_frame_equal(text, numbers)


def test_labels_that_differ_only_in_case_are_refused(subjects):
    labels = [f"{'sS'[row % 2]}{centre}" for row, centre in enumerate(subjects.centre)]
    with pytest.raises(jm.DataError, match="differ only in case"):
        jm.survival(SURVIVAL, subjects.assign(centre=labels))


def test_simulated_rows_keep_their_labels(subjects):
    shuffled = subjects.sample(frac=1, random_state=0)
    drawn = jm.survival(SURVIVAL, shuffled).simulate().loc[shuffled.index]
    np.testing.assert_array_equal(drawn[["x", "centre"]], shuffled[["x", "centre"]])


@pytest.mark.parametrize("seed", range(4))
def test_a_slight_frailty_under_a_cox_baseline_is_reached(seed):
    data = simulated.in_centres(216, 18, seed, marker_sd=0.0, frailty_sd=0.1).drop_duplicates("id")
    fit, plain = (
        jm.survival(f"Surv(exit, status) ~ x{more}", data, baseline="cox") for more in ("+ (1 | centre)", "")
    )
    assert fit.converged
    assert fit.llf > plain.llf - 1e-3


def test_few_centres_widen_a_new_centres_interval(subjects):
    new = subjects.head(1).assign(centre=99)
    fits = [jm.survival(SURVIVAL, subjects, df=df) for df in ("auto", "normal")]
    for interval in ("parameters", "subject"):
        wide, narrow = (
            np.ptp(
                np.log(
                    -np.log1p(
                        -fit.predict_risk(new, 0, [5], interval=interval)[["ci_low", "ci_high"]].to_numpy()
                    )
                )
            )
            for fit in fits
        )
        assert 1.1 < wide / narrow < special.stdtrit(3, 0.975) / special.ndtri(0.975)


def test_a_narrow_interval_of_censoring_is_nearly_an_exact_time(visits, fit):
    died = visits.status == 1
    data = visits.assign(left=visits.exit - 1e-4 * died, right=visits.exit.where(died))
    event = EVENT.replace("entry, exit, status", "left, right, type='interval', entry=entry")
    assert_same(fit, cohort_fit(data, markers=MARKER, event=event), data[died].id.nunique() * np.log(1e-4))


def test_the_command_line_prints_the_checks_that_centres_allow(subjects, capsys):
    print_checks(jm.survival(SURVIVAL, subjects), as_json=False)
    printed = capsys.readouterr().out
    assert "normal random effect" in printed
    assert "hardest" not in printed
