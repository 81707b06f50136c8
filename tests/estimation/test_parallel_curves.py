"""The figures' tables are the same however the subjects are divided."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

from tests import simulated
from tests.estimation.test_parallel import client, small_partitions  # noqa: F401
from tests.support import cohort_fit


def tables(fit):
    return [
        fit.trajectories("arm"),
        fit.marginal_survival("arm"),
        fit.standardise("arm", 5).contrasts,
        fit.hazard_ratios("y1"),
    ]


def test_on_a_cluster_even_if_a_partition_lacks_a_group(client, small_partitions):  # noqa: F811
    data = simulated.cohort(300, 1, visits=4)
    data = data.assign(arm=np.where(data.id > 200, "new", "old"), band=data.id % 5)
    options = {"event": "Surv(exit, status == 1) ~ arm + band + value(y1)"}
    spread = cohort_fit(dd.from_pandas(data, npartitions=3), client=client, **options)
    assert len(spread._kept.study.chunks) > 1
    for found, expected in zip(tables(spread), tables(cohort_fit(data, **options)), strict=True):
        pd.testing.assert_frame_equal(found, expected, atol=2e-3, rtol=2e-3)
