"""What other rules would give at a fit's estimates, and which subjects are hard to integrate."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.errors import FormulaError
from jointmix.estimation.certificate import Discrepancy, compare
from jointmix.estimation.fitting import Fitter, evaluator
from jointmix.estimation.newton import maximise
from jointmix.estimation.objective import Objective
from jointmix.estimation.propagation_fitting import with_correction
from jointmix.inference.training import Training
from jointmix.integration.ladder import REPLICATES, Request, check_count
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.nested import NestedBlock
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Chunk

_COUNTS = (3, 5, 7, 11, 15, 21)
_MOST_NODES = 10_000
_SAMPLES = (256, 2048)
# Beyond the smaller sample's size, a rule is left out if all subjects together would have more nodes.
_MOST_IN_ALL = 10_000_000
# One Newton step measures a shift up to this size; for a larger one the rule is really fitted.
_LINEAR = 0.1
# As a share of the tolerance.
_NEGLIGIBLE = 0.01


def _requests(objective: Objective, nested: bool, seed: int) -> Iterator[Request]:
    most = np.clip(_MOST_IN_ALL / objective.n_contributions, _SAMPLES[0], _MOST_NODES)
    if not nested:
        yield Request("laplace")
    for method in ("adaptive", "gauss-hermite"):
        yield from (Request(method, count) for count in _COUNTS if count**objective.rank <= most)
    for method in () if nested else ("monte-carlo", "qmc"):
        yield from (Request(method, size, seed=seed) for size in _SAMPLES if size <= most)


def _sampling_error(objective: Objective, working: Array, scheme: Scheme) -> float:
    """All blocks use the same samples, so their errors add up, and a part of the data shows them."""
    part = objective.thinned()
    values = [part.value(working, replace(scheme, replicate=index)) for index in range(REPLICATES)]
    return float(np.std(values, ddof=1)) * objective.n_subjects / part.n_subjects


def check_integration(training: Training) -> pd.DataFrame:
    estimates = training.estimates
    model = training.estimates.model
    certificate = estimates.certificate
    working = estimates.working
    objective = training.objective_by_quadrature
    columns = ["method", "nodes", "llf", "llf_difference", "sampling_error", "max_shift", "seconds"]
    crossed = certificate.next_term is not None
    if objective.rank == 0 and not crossed:
        row = [
            certificate.method,
            certificate.nodes,
            estimates.llf,
            certificate.llf_error,
            np.nan,
            certificate.max_shift,
            np.nan,
        ]
        return pd.DataFrame([row], columns=columns)
    fitter = Fitter(
        objective, Request(tolerance=min(certificate.tolerance, 0.01), seed=training.request.seed)
    )
    began = time.perf_counter()
    if crossed:
        if not training.likelihood.propagated:
            objective = training.objective_at_once(propagated=True)
        objective = with_correction(objective, training.request, working)
        reference = objective.evaluate(working, Scheme(), objective.states)._replace(hessian=training.hessian)
        own_shift = certificate.max_shift if training.likelihood.propagated else np.nan
        trials = [(training.objective_at_once(), Request("laplace"))]
    else:
        reference, (_, own_shift, _) = fitter.reference(working)
        trials = [(objective, one) for one in _requests(objective, objective.nested, training.request.seed)]
        if objective.nested and not model.hazards:
            trials.insert(0, (training.objective_at_once(), Request("laplace")))
    rows = [["reference", np.nan, reference.value, 0.0, np.nan, own_shift, time.perf_counter() - began]]
    # In a large study, a method gets no more nodes once they have changed nothing.
    settled = set[str]()
    for own, request in trials:
        if request.method in settled:
            continue
        scheme = Scheme(request)
        began = time.perf_counter()
        at = own.evaluate(working, scheme, own.states)
        seconds = time.perf_counter() - began
        spread = _sampling_error(own, working, scheme) if scheme.sampled else np.nan
        shift = compare(reference, at, fitter.objective.watched(reference)).shift
        if _LINEAR < shift < np.inf:
            start = at if at.exact else at._replace(hessian=reference.hessian)
            moved = (
                maximise(evaluator(own, scheme), start, 0.1 * min(shift, 0.3), longest=np.inf, patience=4)[
                    0
                ].working
                - working
            )
            shift = compare(
                reference,
                reference._replace(gradient=-reference.hessian @ moved),
                fitter.objective.watched(reference),
            ).shift
        harmless = Discrepancy(abs(at.value - reference.value), shift, 0.0)
        if len(own.blocks) > 1 and fitter.share(harmless) < _NEGLIGIBLE:
            settled.add(request.method)
        rows.append(
            [request.method, request.size, at.value, at.value - reference.value, spread, shift, seconds]
        )
    return pd.DataFrame(rows, columns=columns).astype({"nodes": "Int64"})


def _hardness(natural: Array, scheme: Scheme, block: Block, state: BlockState, chunk: Chunk) -> pd.DataFrame:
    exact, laplace, five = (
        block.by_subject(block.valuer(natural, one, state)(state.rungs))
        for one in (scheme, Scheme(Request("laplace")), Scheme(Request(nodes=5 if block.rank < 6 else 3)))
    )
    rungs = np.zeros(len(chunk.ids), dtype=int)
    np.maximum.at(rungs, block.contributions.subject, block.finest_rungs(state))
    nested = isinstance(block, NestedBlock)
    shown = [scheme.shown_rule(block.rank, one, nested=nested) for one in range(rungs.max() + 1)]
    nodes = np.array([rule.size for rule in shown])[rungs]
    rows = sum(records.counts for records in chunk.responses)
    return pd.DataFrame(
        {"rows": rows, "nodes": nodes, "laplace_error": laplace - exact, "coarse_grid_error": five - exact},
        index=chunk.ids,
    )


def hardest_subjects(training: Training, count: int) -> pd.DataFrame:
    check_count("n", count, least=1)
    settled = training.given_all
    model = training.estimates.model
    if model.spec.centre:
        raise FormulaError(
            f"Random effects of `{model.spec.centre}` tie the subjects together, so none has an integral of "
            "their own."
        )
    name = model.subject_level
    table = pd.concat(settled.run(_hardness, settled.objective.chunks)).rename_axis(name)
    order = np.lexsort((-table.coarse_grid_error.abs(), -table.nodes))
    return table.iloc[order[: count if settled.objective.rank else 0]]
