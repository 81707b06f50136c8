"""`glmm` and its result."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jointmix.api.fit import Fit
from jointmix.data.dropped import merge_dropped, warn_of_dropped
from jointmix.data.table import Table
from jointmix.errors import DataError
from jointmix.estimation.objective import Objective
from jointmix.estimation.pool import Pool, serial_blas
from jointmix.estimation.progress import Progress
from jointmix.inference.conclusion import conclude, review
from jointmix.inference.effects import effects_table, predict_effects
from jointmix.inference.training import Training
from jointmix.integration.ladder import Request
from jointmix.models.chunks import Study, split
from jointmix.models.counts import count_study
from jointmix.models.glmm.fitting import count_groups, needs_whole_table, prepare_glmm, solve_glmm
from jointmix.models.glmm.grouping import read_chunk
from jointmix.models.glmm.model import GlmmModel
from jointmix.models.glmm.spec import GlmmSpec


class GlmmFit(Fit[GlmmModel]):
    def ranef(self) -> pd.DataFrame:
        return effects_table(predict_effects(self._estimates.model, self._training("ranef").given_all))


def glmm(
    formula,
    data,
    family="gaussian",
    *,
    link=None,
    zero_inflation=None,
    reml=False,
    integration="auto",
    tolerance=0.01,
    nodes=None,
    seed=0,
    weights=None,
    weight_type=None,
    cluster=None,
    threads=None,
    progress=None,
):
    spec = GlmmSpec(formula, family, link, zero_inflation, reml, weights, weight_type, cluster)
    request, pool, table = Request(integration, nodes, tolerance, seed), Pool(threads), Table(data)
    chunk, (nesting, dropped) = read_chunk(spec, table)
    dropped = merge_dropped(dropped)
    warn_of_dropped(dropped)
    with serial_blas(), Progress(progress) as bar:
        study = Study(pool, [chunk] if needs_whole_table(spec, nesting) else split(chunk)).weighted(
            weights, weight_type
        )
        model = prepare_glmm(spec, nesting, study, request)
        objective = replace(
            Objective.build(model, pool, study.chunks, 0, model.parameters.origin), progress=bar
        )
        solution = solve_glmm(model, objective, request, np.zeros(model.parameters.n_working))
        estimates = conclude(
            model,
            solution,
            study,
            cluster is not None,
            count_study(study, dropped) | {"groups": count_groups(nesting, study)},
        )
    fit = GlmmFit(estimates, Training(estimates, study, request, 0, dropped, table.row_names))
    review(estimates, fit._reported, solution, request)
    return fit
