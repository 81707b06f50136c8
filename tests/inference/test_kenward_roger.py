"""Kenward and Roger's method against exact tests, and against its definition in dense matrices."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jointmix as jm
from tests.serial_data import dense_covariance, dense_llf, design_of, residual_of, second_differences, trial


def adjusted(cov, changes, design, of_variances):
    inverse = np.linalg.inv(cov)
    plain = np.linalg.inv(design.T @ inverse @ design)
    moved = changes @ inverse @ design
    once = design.T @ inverse @ moved
    pairs = np.einsum("ajp,bjq->abpq", moved, inverse @ moved) - once[:, None] @ plain @ once
    errors = np.sqrt((plain + 2 * plain @ np.tensordot(of_variances, pairs, 2) @ plain).diagonal())
    slopes = (plain @ once @ plain).diagonal(axis1=1, axis2=2)
    return errors, 2 * plain.diagonal() ** 2 / np.einsum("ap,ab,bp->p", slopes, of_variances, slopes)


@pytest.mark.parametrize(
    "random", ["(1 | id)", "(time | id)", "(1 | centre) + (1 | id)", "(1 | id) + (1 | visit)", "(1 | noise)"]
)
def test_variance_components_use_the_expected_information(random):
    table = trial(20, seed=5)
    # Its groups have equal means, so that their variance is estimated as zero.
    table["noise"] = table.y.rank().astype(int) % 4
    fit = jm.glmm(f"y ~ arm * time + {random}", table, df="kenward-roger")
    same = {
        name: np.equal.outer(*[table[name].to_numpy()] * 2) * 1.0
        for name in ("id", "centre", "visit", "noise")
    }
    time = table.time.to_numpy()
    changes, variances = [np.eye(len(table))], [fit.params["dispersion: sd"] ** 2]
    if random == "(time | id)":
        changes += [same["id"], same["id"] * np.add.outer(time, time), same["id"] * np.outer(time, time)]
        variances += list(fit.cov_re.to_numpy()[np.tril_indices(2)])
    else:
        changes += [same[term.strip()[5:-1]] for term in random.split("+")]
        variances += list(fit.random_sd**2)
    cov, design = np.tensordot(variances, changes, 1), design_of(table)
    inverse = np.linalg.inv(cov)
    projection = inverse - inverse @ design @ np.linalg.solve(design.T @ inverse @ design, design.T @ inverse)
    information = np.einsum("aij,bji->ab", projection @ changes, projection @ changes) / 2
    errors, df = adjusted(cov, np.array(changes), design, np.linalg.inv(information))
    np.testing.assert_allclose(fit.tidy().std_error[:4], errors, rtol=1e-4)
    np.testing.assert_allclose(fit.tidy().df[:4], df, rtol=1e-3)


@pytest.mark.parametrize(
    ("structure", "random", "dispersion"),
    [
        ("us", "", None),
        ("ar1h", "", None),
        ("car1", " + (1 | id)", None),
        ("cs", "", "~ arm"),
        (None, " + (1 | id)", "~ arm"),
    ],
)
def test_other_covariances_use_the_observed_information(structure, random, dispersion):
    table = trial(24, seed=2)
    residual = structure and residual_of(structure)
    fit = jm.glmm(
        f"y ~ arm * time{random}", table, residual=residual, dispersion=dispersion, df="kenward-roger"
    )
    names, at = fit.params.index[4:], fit.params.to_numpy()[4:]

    def cov(values):
        return dense_covariance(
            structure or "cs", {"residual: cor": 0.0} | dict(zip(names, values, strict=True)), table
        )

    changes = np.array([(cov(at + step) - cov(at - step)) / 2e-5 for step in 1e-5 * np.eye(len(at))])
    hessian = second_differences(
        lambda values: dense_llf(cov(values), design_of(table), table.y, True)[0], at, 3e-4
    )
    errors, df = adjusted(cov(at), changes, design_of(table), np.linalg.inv(-hessian))
    np.testing.assert_allclose(fit.tidy().std_error[:4], errors, rtol=2e-4)
    np.testing.assert_allclose(fit.tidy().df[:4], df, rtol=3e-3)


def test_an_unstructured_model_gives_hotellings_test():
    table = trial(9, seen=1.0)
    found = jm.glmm("y ~ C(visit)", table, residual="us(visit | id)", df="kenward-roger").anova().iloc[0]
    steps = np.diff(table.pivot(index="id", columns="visit", values="y"))
    squared = 9 * steps.mean(axis=0) @ np.linalg.solve(np.cov(steps.T), steps.mean(axis=0))
    assert found.df_den == pytest.approx(6, rel=1e-3)
    assert found.f_value == pytest.approx(squared * 6 / (3 * 8), rel=1e-3)


@pytest.mark.parametrize("n_groups", [5, 7, 12])
def test_a_balanced_design_gives_the_exact_test(n_groups):
    rng = np.random.default_rng(n_groups)
    group = np.arange(3 * n_groups) // 3
    table = pd.DataFrame(
        {"g": group, "arm": group % 3, "y": rng.normal(0, 3, n_groups)[group] + rng.normal(size=len(group))}
    )
    found = jm.glmm("y ~ C(arm) + (1 | g)", table, df="kenward-roger").anova().iloc[0]
    means = table.groupby(["arm", "g"]).y.mean()
    assert found.p_value == pytest.approx(stats.f_oneway(means[0], means[1], means[2]).pvalue, rel=1e-3)


def test_with_no_random_term_it_is_least_squares():
    table = trial(6)
    plain = jm.glmm("y ~ arm * time", table).tidy()
    pd.testing.assert_frame_equal(
        jm.glmm("y ~ arm * time", table, df="kenward-roger").tidy(), plain, rtol=1e-4
    )


def test_it_holds_in_contrasts_and_after_loading(tmp_path):
    fit = jm.glmm("y ~ C(arm) + C(visit)", trial(14), residual="us(visit | id)", df="kenward-roger")
    fit.save(tmp_path / "fit.json")
    loaded = jm.load(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(loaded.anova(), fit.anova())
    contrast, term = loaded.contrasts("arm").iloc[0], fit.tidy().iloc[1]
    assert (contrast.std_error, contrast.df) == pytest.approx((term.std_error, term.df), rel=1e-6)
    assert "Kenward" in loaded.methods()


@pytest.mark.parametrize("arguments", [{"reml": False}, {"cluster": "centre"}, {"family": "student_t"}])
def test_it_is_refused_where_it_is_not_defined(arguments):
    with pytest.raises(jm.FormulaError, match="Kenward and Roger"):
        jm.glmm("y ~ arm + (1 | id)", trial(), df="kenward-roger", **arguments)
