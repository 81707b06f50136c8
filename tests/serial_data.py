"""Trials with correlated residuals, and their likelihood from dense matrices."""

import numpy as np
import pandas as pd
from scipy import linalg

STRUCTURES = ["us", "cs", "csh", "ar1", "ar1h", "toep", "toeph", "car1"]


def trial(n=40, n_visits=4, seed=0, seen=0.8):
    """The rows are shuffled, and visits are missing in any pattern."""
    rng = np.random.default_rng(seed)
    subject, visit = np.divmod(np.arange(n * n_visits), n_visits)
    time = visit + rng.uniform(-0.3, 0.3, len(visit))
    gaps = np.abs(time.reshape(n, -1, 1) - time.reshape(n, 1, -1))
    noise = (np.linalg.cholesky(np.exp(-gaps / 1.5)) @ rng.normal(size=(n, n_visits, 1))).ravel()
    centre = subject // 5
    effects = rng.normal(0, 0.8, n)[subject] + rng.normal(0, 0.7, n)[centre]
    table = pd.DataFrame({"id": subject, "centre": centre, "visit": visit, "time": time, "arm": subject % 2})
    table["y"] = 0.3 * visit * table.arm + effects + noise * (1 + 0.15 * visit)
    return table.sample(frac=seen, random_state=seed).reset_index(drop=True)


def residual_of(structure):
    return f"{structure}({'time' if structure == 'car1' else 'visit'} | id)"


def dense_covariance(structure, params, table):
    """Of all the rows, from reported parameters. An SD may follow `arm`."""
    visit, time = table.visit.to_numpy(), table.time.to_numpy()
    lags = np.abs(visit[:, None] - visit)
    count = visit.max() + 1
    if structure == "us":
        between = np.eye(count)
        for one, other in zip(*np.triu_indices(count, 1), strict=True):
            between[one, other] = between[other, one] = params[f"residual: cor({one}, {other})"]
        correlation = between[np.ix_(visit, visit)]
    elif structure == "car1":
        correlation = np.exp(-np.abs(time[:, None] - time) / params["residual: range"])
    elif structure.startswith("toep"):
        correlation = np.array([1, *(params[f"residual: cor(lag {lag})"] for lag in range(1, count))])[lags]
    else:
        correlation = params["residual: cor"] ** (lags if structure.startswith("ar1") else lags > 0)
    if "dispersion: sd" in params:
        sds = np.full(len(table), params["dispersion: sd"])
    elif "dispersion: arm" in params:
        sds = np.exp(params["dispersion: Intercept"] + params["dispersion: arm"] * table.arm.to_numpy())
    else:
        sds = np.array([params[f"dispersion: sd[{one}]"] for one in visit])
    same = {name: np.equal.outer(*[table[name].to_numpy()] * 2) for name in ("id", "centre")}
    cov = correlation * np.outer(sds, sds) * same["id"]
    factors = {"sd(Intercept)": "id", "sd(id: Intercept)": "id", "sd(centre: Intercept)": "centre"}
    return cov + sum(params[name] ** 2 * same[factor] for name, factor in factors.items() if name in params)


def design_of(table):
    """Of `y ~ arm * time`."""
    return np.column_stack([np.ones(len(table)), table.arm, table.time, table.arm * table.time])


def dense_llf(cov, design, response, reml):
    """With the fixed effects at their best; and those, with their covariance."""
    root = linalg.cholesky(cov, lower=True)
    columns = linalg.solve_triangular(root, np.column_stack([design, response]), lower=True)
    information = columns[:, :-1].T @ columns[:, :-1]
    coefficients = np.linalg.solve(information, columns[:, :-1].T @ columns[:, -1])
    squares = np.square(columns[:, -1] - columns[:, :-1] @ coefficients).sum()
    llf = -np.log(root.diagonal()).sum() - (squares + len(cov) * np.log(2 * np.pi)) / 2
    if reml:
        llf -= np.linalg.slogdet(information / (2 * np.pi))[1] / 2
    return llf, coefficients, np.linalg.inv(information)


def second_differences(function, at, step=1e-3):
    steps = step * np.eye(len(at))
    return np.array(
        [
            [
                function(at + a + b) - function(at + a - b) - function(at - a + b) + function(at - a - b)
                for b in steps
            ]
            for a in steps
        ]
    ) / (4 * step**2)
