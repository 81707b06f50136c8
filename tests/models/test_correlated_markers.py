"""A marker with `car1` residuals, against an even grid over its random intercept."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jointmix as jm

MODEL = {
    "markers": "y ~ time + (1 | id)",
    "event": "Surv(exit, dead) ~ value(y)",
    "time": "time",
    "baseline": "exponential",
    "residual": "car1(time | id)",
}
GRID = np.linspace(-7, 7, 281)


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(4)
    tables = []
    for subject in range(120):
        effect = rng.normal()
        exit = min(rng.exponential(6 * np.exp(-0.7 * effect)), 5)
        time = np.append(0, np.sort(rng.uniform(0, 5, 7)))
        noise = np.linalg.cholesky(np.exp(-np.abs(time[:, None] - time) / 0.7)) @ rng.normal(0, 0.7, 8)
        columns = {
            "id": subject,
            "time": time,
            "y": effect + 0.1 * time + noise,
            "exit": exit,
            "dead": exit < 5,
        }
        tables.append(pd.DataFrame(columns)[time < exit])
    table = pd.concat(tables).sample(frac=1, random_state=0)
    return table, jm.joint(data=table, tolerance=1e-3, **MODEL)


def noise_cov(params, one, other):
    return params["dispersion: y: sd"] ** 2 * np.exp(
        -np.abs(np.subtract.outer(one, other)) / params["residual: y: range"]
    )


def path(params, time):
    """(grid, times)."""
    return (
        params["y: Intercept"]
        + params["y: time"] * np.asarray(time)
        + params["sd(Intercept)"] * GRID[:, None]
    )


def log_hazard(params, time):
    return params["baseline: Intercept"] + params["event: value(y)"] * path(params, [time])[:, 0]


def log_weights(params, rows, until):
    """Of the grid's effects, with the visits and survival."""
    time = rows.time.to_numpy()
    markers = stats.multivariate_normal.logpdf(
        rows.y.to_numpy() - path(params, time), cov=noise_cov(params, time, time)
    )
    growth = params["event: value(y)"] * params["y: time"]
    cumulative = (np.exp(log_hazard(params, until)) - np.exp(log_hazard(params, 0))) / growth
    return markers - cumulative + stats.norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])


def llf(params, table):
    total = 0.0
    for _, rows in table.groupby("id"):
        exit, dead = rows.exit.iloc[0], rows.dead.iloc[0]
        total += special.logsumexp(log_weights(params, rows, exit) + dead * log_hazard(params, exit))
    return total


def test_the_fit_is_the_maximum_of_the_grids_likelihood(study):
    table, fit = study
    here = llf(fit.params, table)
    assert fit.llf == pytest.approx(here, abs=1e-3)
    cov = fit.cov_params()
    for name in ["residual: y: range", "dispersion: y: sd", "sd(Intercept)", "event: value(y)"]:
        step = 0.05 * cov[name] / fit.bse[name]
        up, down = llf(fit.params + step, table), llf(fit.params - step, table)
        assert (up - down) / 0.1 == pytest.approx(0, abs=0.01)
        assert (2 * here - up - down) / 0.05**2 == pytest.approx(1, abs=0.01)


def test_predictions_use_the_correlation(study):
    table, fit = study
    params = fit.params
    rows = table[(table.id == table.id.value_counts().index[0]) & (table.time < 3)]
    time = rows.time.to_numpy()
    wanted = np.sort([0.0, time.mean(), time.max() + 0.1, 3.5, 5])
    weights = special.softmax(log_weights(params, rows, 3))
    carried = np.linalg.solve(noise_cov(params, time, time), noise_cov(params, time, wanted))
    means = path(params, wanted) + (rows.y.to_numpy() - path(params, time)) @ carried
    found = fit.predict_marker(rows, 3, wanted, interval="observation")
    np.testing.assert_allclose(found["mean"], weights @ means, atol=1e-4)
    smooth = fit.predict_marker(rows, 3, wanted, part="smooth")
    np.testing.assert_allclose(smooth.smooth, weights @ path(params, wanted), atol=1e-4)
    left = (noise_cov(params, wanted, wanted) - noise_cov(params, wanted, time) @ carried).diagonal()
    sds = np.sqrt(np.maximum(left, 0) + weights @ np.square(means - weights @ means))
    # The parameters' error adds a little.
    np.testing.assert_allclose((found.ci_high - found.ci_low) / 3.92, sds, rtol=0.02, atol=1e-6)
    survival = np.exp(
        special.logsumexp(log_weights(params, rows, 5)) - special.logsumexp(log_weights(params, rows, 3))
    )
    assert fit.predict_survival(rows, 3, [5]).survival[0] == pytest.approx(survival, abs=1e-4)


def test_a_refit_to_a_simulation_finds_the_range_again(study):
    table, fit = study
    copies = pd.concat([table.assign(id=table.id + 1000 * copy) for copy in range(10)])
    refit = jm.joint(data=jm.joint(data=copies, **MODEL).simulate(), **MODEL)
    assert (np.abs(refit.params - fit.params) < 3.5 * refit.bse).all()
    assert not refit.check_model().flagged.any()


def test_it_saves_reports_and_plots(study, tmp_path):
    table, fit = study
    fit.save(tmp_path / "fit.json")
    fit.report(tmp_path / "fit.html")
    assert "car1(time | id)" in (tmp_path / "fit.html").read_text()
    rows = table[table.id < 3]
    pd.testing.assert_frame_equal(
        jm.load(tmp_path / "fit.json").predict_marker(rows, horizon=1), fit.predict_marker(rows, horizon=1)
    )
    assert fit.plot_prediction(table[table.id == 1]).axes


def test_only_a_structure_in_continuous_time_is_taken(study):
    with pytest.raises(jm.FormulaError, match=r"only structure .* `car1\(time \| id\)`"):
        jm.joint(data=study[0], **MODEL | {"residual": "ar1(time | id)"})
