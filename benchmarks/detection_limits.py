"""python -m benchmarks.detection_limits [REPLICATES]: a joint model whose marker is 30% below its limit."""

import sys
import warnings

import numpy as np

import jointmix as jm
from benchmarks.studies import study
from tests import simulated

SUBJECTS, SHARE_BELOW = 300, 0.3
#: The marker is the log of a concentration, and so is its limit.
LIMIT = round(float(simulated.cohort(20_000).y1.quantile(SHARE_BELOW)), 3)
TRUTH = simulated.TRUTH | {"sd(Intercept)": 1.0, "sd(time)": 0.25, "dispersion: y1: sd": 0.5}


def fit(marker, data):
    return jm.joint(marker, simulated.EVENT, data, "time", baseline="weibull", threads=1)


def censored(data):
    marker = simulated.MARKER.replace("y1", f"censored(y1, lower={LIMIT})")
    return fit(marker, data.assign(y1=data.y1.clip(lower=LIMIT)))


def substituted(data):
    return fit(simulated.MARKER, data.assign(y1=data.y1.where(data.y1 > LIMIT, LIMIT - np.log(2))))


def main(replicates="1000"):
    warnings.simplefilter("error", jm.FitWarning)
    methods = {"`censored`": censored, "half the limit": substituted}
    study(lambda seed: simulated.cohort(SUBJECTS, seed), TRUTH, methods, int(replicates))


if __name__ == "__main__":
    main(*sys.argv[1:])
