"""Harrell's bootstrap: how much better a fit scores on its own subjects than it would on new ones.

Each refit is scored on its resample and on the original subjects. The mean difference is the optimism. A
resample is the same subjects with other weights, so one prediction for each subject serves both.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array, bounds_of
from jointmix.estimation.pool import Held
from jointmix.inference.refits import Refitter, Resampling, check_replicates, replicated, successes
from jointmix.inference.training import Training
from jointmix.models.chunks import Study
from jointmix.models.estimates import Estimates
from jointmix.models.events.cohort import Cohort
from jointmix.prediction.evaluation import compared_measures, warn_at
from jointmix.prediction.metrics import Scored, Window
from jointmix.prediction.scoring import Windows, score_chunks


class Corrected(NamedTuple):
    table: pd.DataFrame
    replicates: pd.DataFrame
    n_failed: int


def _values(scored: Scored) -> dict[str, float]:
    # The kind of weights changes only the errors.
    measures = compared_measures(scored, Window(scored, sampled=False))
    return {name: measure.value for name, measure in measures.items()}


def _ids(cohort: Cohort) -> Array:
    return cohort.ids


def _numbered(cohort: Cohort, first: int) -> Cohort:
    return replace(cohort, ids=first + np.arange(len(cohort.ids)))


def _told_apart(study: Study) -> tuple[pd.Index, Sequence[Held]]:
    """The subjects' ids and their chunks. Rows that are subjects may share a label, and are then numbered."""
    ids = study.run(_ids)
    subjects = pd.Index(np.concatenate(ids))
    if subjects.is_unique:
        return subjects, study.chunks
    firsts = study.pool.put(bounds_of(np.array([len(one) for one in ids]))[:-1].tolist())
    return pd.RangeIndex(len(subjects)), study.pool.keep(_numbered, study.chunks, firsts)


@dataclass(frozen=True)
class _Scorer:
    """Makes one replicate: (resample or original subjects, measures)."""

    windows: Windows
    resampling: Resampling
    apparent: list[Scored]
    #: For the rows of each of those, their subject's place among all the subjects.
    places: list[Array]
    estimates: Estimates

    def __call__(self, refitter: Refitter, seed: tuple[int, ...]) -> Array | None:
        weights = self.resampling.draw(seed)
        # A level with no event in the resample gets no risk. Leaving such refits out would hide optimism.
        working = refitter.weighted(weights, finite=False)
        if working is None:
            return None
        objective = refitter.objective
        estimates = refitter.moved(self.estimates, working, weights)
        refitted = score_chunks(estimates, self.windows, objective.pool, objective.chunks, quiet=True)
        drawn = np.concatenate(weights)
        resample: list[float] = []
        original: list[float] = []
        for own, first, place in zip(refitted, self.apparent, self.places, strict=True):
            resample += _values(own._replace(weights=drawn[place]).take(drawn[place] > 0)).values()
            # The original fit stands for the truth, so it places the events that are known to an interval.
            original += _values(own._replace(share=first.share)).values()
        return np.array([resample, original])


def correct_for_optimism(
    training: Training, windows: Windows, n: int, seed: int, progress: bool | None
) -> Corrected:
    check_replicates(n, seed)
    refitter = Refitter.of(training)
    study = training.study
    # Centres are resampled whole, so what is validated is the risk in a new one.
    estimates = replace(training.estimates, model=training.estimates.model.changed(known_centres=None))
    subjects, chunks = _told_apart(study)
    apparent = score_chunks(estimates, windows, study.pool, chunks)
    table = pd.DataFrame(
        [
            one.key | {"measure": name, "apparent": value}
            for one in apparent
            for name, value in _values(one).items()
        ]
    )
    warn_at(
        table[table.apparent.isna()],
        "some measures are missing: there are too few events, nobody is followed that long, or the risks "
        "are all equal.",
    )
    places = [subjects.get_indexer(one.ids) for one in apparent]
    scorer = _Scorer(windows, Resampling.of(training), apparent, places, estimates)
    results = replicated(refitter, scorer, n, seed, progress)
    good = successes(results, "did not converge or gave no predictions")
    resample, original = np.stack(good, axis=1)
    gaps = pd.DataFrame(resample - original)
    replicates = pd.concat([table.drop(columns="apparent")] * len(good), ignore_index=True).assign(
        replicate=np.repeat([index for index, one in enumerate(results) if one is not None], len(table)),
        resample_score=resample.ravel(),
        original_score=original.ravel(),
    )
    table = table.assign(
        optimism=gaps.mean(),
        corrected=table.apparent - gaps.mean(),
        monte_carlo_se=gaps.sem(),
        n_refits=gaps.count(),
    )
    return Corrected(table, replicates, n - len(good))
