"""`joint` and its result."""

from dataclasses import replace
from typing import Any

import pandas as pd

from jointmix.api.fit import Fit
from jointmix.data.dropped import merge_dropped, warn_of_dropped
from jointmix.data.table import Table
from jointmix.estimation.fitting import Fitter
from jointmix.estimation.objective import Objective
from jointmix.estimation.pool import Pool, serial_blas
from jointmix.estimation.progress import Progress
from jointmix.inference.conclusion import conclude, review
from jointmix.inference.effects import effects_table, predict_effects
from jointmix.inference.training import Training
from jointmix.integration.ladder import Request
from jointmix.models.chunks import Study, split
from jointmix.models.counts import count_study
from jointmix.models.joint.cohort import read_cohort
from jointmix.models.joint.fitting import fit_two_stage, start_joint
from jointmix.models.joint.freezing import freeze_joint
from jointmix.models.joint.model import JointModel
from jointmix.models.joint.spec import JointSpec


class JointFit(Fit[JointModel]):
    def ranef(self, given="all") -> pd.DataFrame:
        t = self._training("ranef")
        return effects_table(
            predict_effects(self._estimates.model, t.given_all if given == "all" else t.given_markers)
        )


def joint(
    markers,
    event,
    data,
    time,
    *,
    event_data=None,
    integration="auto",
    tolerance=0.01,
    nodes=None,
    seed=0,
    threads=None,
    progress=None,
    **options,
):
    spec = JointSpec(markers, event, time, **options)
    request, pool, table = Request(integration, nodes, tolerance, seed), Pool(threads), Table(data)
    cohort, dropped = read_cohort(
        spec, table, None if event_data is None else Table(event_data, "event_data")
    )
    dropped = merge_dropped(dropped)
    warn_of_dropped(dropped)
    with serial_blas(), Progress(progress) as bar:
        study = Study(pool, split(cohort)).weighted(spec.weights, spec.weight_type)
        model = freeze_joint(spec, study)
        if spec.method == "two-stage":
            model, solution = fit_two_stage(model, study, request, bar)
        else:
            model, working = start_joint(model, study, request, bar)
            objective = Objective.build(model, pool, study.chunks, 0, model.parameters.at(working).natural)
            solution = Fitter(replace(objective, progress=bar), request).fit(working)
        estimates = conclude(
            model, solution, study, spec.cluster is not None, count_study(study, dropped, model.origin)
        )
    fit = JointFit(
        estimates,
        Training(estimates, study, request, solution.objective.time_level, dropped, table.row_names),
    )
    review(estimates, fit._reported, solution, request)
    return fit
