"""Recurrent and illness-death studies, drawn one subject at a time with Weibull or constant hazards."""

import numpy as np
import pandas as pd

MARKER = "y ~ time + (1 | id)"
RECURRENT = {
    "admission": "Surv(start, stop, admitted) ~ x + (1 | id)",
    "death": "Surv(start, stop, died) ~ x + ranef(admission)",
}
MOVES = {
    move: f"Surv(start, stop, after == '{move.split()[-1]}') ~ x"
    for move in ("well -> ill", "well -> dead", "ill -> dead", "ill -> well")
}
ILLNESS = dict(list(MOVES.items())[:3])


def _visits(rng, subject, x, effect, first, last):
    time = np.arange(first, last, 1.0)
    return pd.DataFrame({"id": subject, "x": x, "time": time, "y": effect + rng.normal(0, 0.5, len(time))})


def recurrent_study(n, seed=0, link=0.0, shape=0.8, late=False, stay=0.0):
    """Visits and rows. Gaps between admissions are Weibull, and each is followed by a `stay` not at risk."""
    rng = np.random.default_rng(seed)
    visits, rows = [], []
    while len(visits) < n:
        subject = len(visits)
        x, effect, frailty = subject % 2, rng.normal(), rng.normal(0, 0.7)
        now = entry = rng.uniform(0, 3) * (late and subject > 0)
        to_death = rng.exponential(1 / np.exp(-2.3 + 0.3 * x + link * effect + 0.8 * frailty)) - entry
        if to_death <= 0:
            continue
        end = entry + rng.uniform(3, 8)
        while now < end:
            wait = (rng.exponential() / np.exp(-0.7 + 0.4 * x + link * effect + frailty)) ** (1 / shape)
            step = min(wait, to_death, end - now)
            rows.append((subject, x, now, now + step, int(step == wait), int(step == to_death)))
            if step != wait:
                break
            now, to_death = now + step + stay, to_death - step
        visits.append(_visits(rng, subject, x, effect, entry, rows[-1][3]))
    return pd.concat(visits), pd.DataFrame(rows, columns=["id", "x", "start", "stop", "admitted", "died"])


def illness_study(n, seed=0, link=0.0, recovery=0.0, shape=1.0):
    """The hazard of death when ill is Weibull in the time since falling ill."""
    rng = np.random.default_rng(seed)
    visits, rows = [], []
    for subject in range(n):
        x, effect = subject % 2, rng.normal()
        now, state, end = 0.0, "well", rng.uniform(4, 10)
        risk = np.exp(0.4 * x + link * effect)
        while state != "dead" and now < end:
            first, second = rng.exponential(size=2)
            if state == "well":
                waits = {"ill": first / (0.2 * risk), "dead": second / (0.05 * risk)}
            else:
                waits = {"dead": (first / (0.25 * risk)) ** (1 / shape), "well": second / (recovery + 1e-12)}
            after = min(waits, key=waits.get)
            stop = min(now + waits[after], end)
            after = after if stop < end else state
            rows.append((subject, x, now, stop, state, after))
            now, state = stop, after
        visits.append(_visits(rng, subject, x, effect, 0.0, now))
    return pd.concat(visits), pd.DataFrame(rows, columns=["id", "x", "start", "stop", "during", "after"])
