"""Subjects in latent classes, each with a line and a hazard of its own."""

import numpy as np
import pandas as pd
from scipy import special

SHAPE, END = 1.3, 8.0


def in_classes(
    n,
    rng,
    *,
    shares=(0.6, 0.4),
    lines=((0.0, 0.2), (3.0, -0.4)),
    levels=(-3.5, -2.3),
    sds=(0.8, 0.0),
    odds=0.0,
    association=0.0,
    dropout=True,
    latest_entry=0.0,
):
    """`odds` is the effect of `x` on the last class. The hazard is linked to the random intercept.

    Those who die before their entry are never seen. `truth` is the class, counted from zero.
    """
    rng = np.random.default_rng(rng)
    x = rng.integers(2, size=n)
    chances = special.softmax(np.log(shares) + odds * np.outer(x, np.eye(len(shares))[-1]), axis=1)
    truth = (chances.cumsum(axis=1) < rng.random((n, 1))).sum(axis=1)
    effects = rng.normal(size=(n, 2)) * sds
    rate = np.exp(np.array(levels)[truth] + association * effects[:, 0])
    death = (SHAPE * rng.exponential(size=n) / rate) ** (1 / SHAPE) if dropout else np.full(n, np.inf)
    entry = rng.uniform(0, latest_entry, n)
    subjects = pd.DataFrame({"id": np.arange(n), "x": x, "truth": truth, "entry": entry})
    subjects = subjects.assign(exit=np.minimum(death, END), status=(death < END) * 1)
    data = subjects.loc[subjects.index.repeat(5)].reset_index(drop=True)
    data["time"] = data.entry + np.tile(np.arange(5.0), n)
    own = (np.array(lines)[truth] + effects)[data.id]
    data["line"] = own[:, 0] + own[:, 1] * data.time
    data["y"] = data.line + 0.7 * rng.normal(size=len(data))
    data["sign"] = (rng.logistic(size=len(data)) < data.line - 1) * 1
    return data[data.time < data.exit].reset_index(drop=True)
