"""Each subject's event contribution: integrated over the random effects, or at a plugged-in value."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.errors import DataError, FormulaError
from jointmix.inference.training import Training
from jointmix.integration.ladder import Request
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.scheme import Scheme
from jointmix.models.blocks import Likelihood
from jointmix.models.events.cohort import Cohort
from jointmix.models.events.spells import course_of, observed_spells
from jointmix.models.events.stages import EventStage, Plugged
from jointmix.models.model import Model

_DRAWS = 600


def _log_contributions(model: Model, natural: Array, time_rung: int, cohort: Cohort, z: Array) -> Array:
    spells = observed_spells(model, cohort, model.spec.from_origin)
    plugged = Plugged(cohort, z @ model.effects.factor(natural).T)
    block = EventStage(model, model.parameters).spell_block(plugged, spells, time_rung, natural)
    state = block.start(cohort.weights)
    return block.valuer(natural, Scheme(), state)(state.rungs)


def _term_values(natural: Array, scheme: Scheme, block: Block, state: BlockState) -> tuple[Array, Array]:
    """By subject: the log-likelihood, and the part of it that divides by survival to entry."""
    values = block.valuer(natural, scheme, state)(state.rungs + scheme.automatic) + block.constants(natural)
    return block.by_subject(values), block.by_subject(values * (block.contributions.sign < 0))


def _plug_ins(
    model: Model,
    time_rung: int,
    natural: Array,
    scheme: Scheme,
    block: Block,
    state: BlockState,
    cohort: Cohort,
) -> Any:
    means = (block.posteriors(natural, rule, state)[0].mean for rule in (scheme, Scheme(Request("laplace"))))
    return (
        cohort.ids,
        _term_values(natural, scheme, block, state)[0],
        *(_log_contributions(model, natural, time_rung, cohort, z) for z in means),
    )


def compare_plugin(training: Training, model: Model) -> pd.DataFrame:
    model.refuse_classes("The comparison with a plug-in")
    if model.spec.centre:
        raise FormulaError(
            f"Random effects of `{model.spec.centre}` tie the subjects together, so none has a contribution "
            "of their own."
        )
    if model.frailties:
        raise FormulaError("The markers say nothing of a frailty, so there is no value of it to plug in.")
    whole, entry = map(np.concatenate, zip(*training.given_all.run(_term_values), strict=True))
    parts = training.given_markers.run(partial(_plug_ins, model, training.time_rung), training.study.chunks)
    ids, markers, mean, mode = map(np.concatenate, zip(*parts, strict=True))
    columns = {
        "log_marker_density": markers,
        "log_integrated": whole - markers,
        "log_plugin_mean": mean + entry,
        "log_plugin_mode": mode + entry,
    }
    return pd.DataFrame(columns, index=pd.Index(ids, name=model.spec.id))


class Contributions(NamedTuple):
    """One subject at draws of the effects given the markers, and in the last place at their mean."""

    log_hazard_ratio: Array
    contribution: Array
    integrated: float


def _one_subject(subject: Any, cohort: Cohort) -> Cohort | None:
    found = np.flatnonzero(cohort.ids.astype(object) == subject)
    return cohort.take(found) if len(found) else None


def subject_contributions(
    training: Training, model: Model, subject: Any, table: pd.DataFrame
) -> Contributions:
    found = [cohort for cohort in training.study.run(_one_subject, subject) if cohort is not None]
    if not found:
        raise DataError(f"There is no subject with `{model.spec.id}` = {subject!r} in this fit.")
    cohort = found[0]
    natural = training.estimates.natural
    block = Likelihood(model, with_events=False).block(cohort, 0, natural)
    state = block.start(cohort.weights)
    mean = block.posteriors(natural, Scheme(Request("qmc")), state)[0].mean
    z = np.vstack(
        [block.draws(natural, Scheme(), state, np.random.default_rng(0), _DRAWS).by_level[0][0], mean]
    )
    values = _log_contributions(
        model, natural, training.time_rung, cohort.take(np.zeros(len(z), dtype=int)), z
    )
    course = course_of(model, cohort, observed_spells(model, cohort, False), 0, natural)
    hazard = model.hazards[max(int(cohort.outcomes.cause[0]), 0)]
    exit = cohort.outcomes.exit
    # The ratios do not depend on the baseline's clock.
    designs = hazard.designs(course.frame, course.paths, np.zeros(1, dtype=int), exit, exit)
    effects = (z @ model.effects.factor(natural).T)[None]
    logs = hazard.log_hazard(designs._replace(possible=np.ones(1, dtype=bool)), natural).at(
        effects, np.zeros(1, dtype=int)
    )[0]
    # Under delayed entry the table's values are all divided by the same probability of entering.
    row = table.loc[subject]
    return Contributions(
        logs - logs[-1],
        np.exp(values - values[-1] + row.log_plugin_mean),
        float(np.exp(row.log_integrated)),
    )
