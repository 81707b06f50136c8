"""An unbalanced trial with three arms and a response of each kind."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import special


@cache
def trial(n=36, seed=1):
    rng = np.random.default_rng(seed)
    subjects = pd.DataFrame(
        {
            "id": np.arange(n),
            "arm": np.array(["A", "B", "C"])[np.arange(n) % 3],
            "site": np.array(["north", "south", "south", "west"])[np.arange(n) // 3 % 4],
            "male": (rng.random(n) < 0.3) * 1,
            "age": rng.normal(50, 8, n),
            "effect": rng.normal(0, 0.7, n),
        }
    )
    data = subjects.merge(pd.DataFrame({"visit": [0, 1, 2, 4]}), how="cross")
    data = data[rng.random(len(data)) < 0.85].reset_index(drop=True)
    eta = data.effect + (data.arm == "B") * 0.3 * data.visit - (data.arm == "C") * 0.5 + (data.age - 50) / 20
    size = len(data)
    data["days"] = rng.uniform(1, 5, size)
    return data.assign(
        y=np.exp(2 + (eta + rng.normal(0, 0.6, size)) / 3),
        cured=rng.binomial(5, special.expit(eta)),
        count=rng.poisson(data.days * np.exp(eta)),
        grade=np.digitize(eta + rng.logistic(size=size), [-1, 0.5]),
    )
