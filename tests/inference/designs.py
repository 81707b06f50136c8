"""An unbalanced study with factors of every kind. R's reference values were computed from its CSV."""

import numpy as np
import pandas as pd


def study(seed=0, n=240):
    rng = np.random.default_rng(seed)
    g = rng.integers(24, size=n)
    a = np.array(list("pqr"))[np.minimum(g % 4, 2)]
    b = rng.choice(list("uvw"), n, p=[0.5, 0.3, 0.2])
    x = rng.normal(1, 1, n)
    flag = rng.random(n) < 0.35
    eta = 0.4 * (a == "q") + 0.3 * (b == "v") * (a == "p") + 0.2 * x + 0.6 * rng.normal(size=24)[g]
    y = eta + rng.normal(size=n)
    count = rng.poisson(np.exp(eta + 0.7))
    columns = {"g": g, "a": a, "b": b, "x": x, "flag": flag, "y": y, "count": count}
    return pd.DataFrame(columns).assign(
        event=(y > 0.5) * 1,
        grade=np.digitize(y, [-0.3, 0.5, 1.2]),
        inflated=count * (rng.random(n) < 0.65),
        own_b=lambda data: data.a + data.b,
    )
