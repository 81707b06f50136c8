"""Refits that start from the estimates and reuse the frozen designs: the bootstrap, and folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array, bounds_of
from jointmix.data.columns import as_labels, concatenate
from jointmix.errors import DataError, FitError, FitWarning, FormulaError, check_choice, warn
from jointmix.estimation.breslow import jumps_in
from jointmix.estimation.finishing import last_step, maximise_by_differences
from jointmix.estimation.fitting import Fitter, evaluator
from jointmix.estimation.newton import Curvature, differenced, is_finite, maximise
from jointmix.estimation.objective import Objective, Pass
from jointmix.estimation.pool import Held, Pool
from jointmix.estimation.progress import Progress
from jointmix.estimation.propagation_fitting import with_correction
from jointmix.inference.estimates import Reported, along_flat
from jointmix.inference.freedom import critical_value
from jointmix.inference.training import Training
from jointmix.integration.ladder import check_count
from jointmix.likelihood.block import Block, BlockState
from jointmix.likelihood.parameters import ZERO
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Chunk
from jointmix.models.estimates import Estimates
from jointmix.models.model import Model
from jointmix.models.quantities import gradients_of
from jointmix.simulation.chunks import simulate_chunk

# A hundredth of a standard error is far below the noise of any resampling.
_PRECISION = 0.1
_NEAR_ZERO = 0.1
# With more chunks than this, one refit at a time keeps every worker busy and no worker holds all the data.
_MANY_CHUNKS, _MOST_REPLICATES = 8, 1_000_000


def _reweighted(block: Block, state: BlockState, weights: Array) -> BlockState:
    own = block.start(weights).weights
    return state._replace(weights=own, rungs=np.where(own == 0, -1, state.rungs))


def _with_weights(chunk: Chunk, weights: Array) -> Chunk:
    return replace(chunk, weights=weights)


@dataclass(frozen=True)
class Refitter:
    """Maximises the fit's likelihood again, under the rule that suits its estimates."""

    model: Model
    objective: Objective
    scheme: Scheme
    start: Pass
    #: The working parameters of the fit's lower maxima. With other data, one of them may be the highest.
    others: tuple[Array, ...]

    @classmethod
    def of(cls, training: Training) -> "Refitter":
        objective, working = training.objective, training.estimates.working
        if training.estimates.model.spec.two_stage:
            raise FormulaError("A two-stage fit has no likelihood to refit or profile. Fit with method='ml'.")
        if training.likelihood.propagated:
            objective = with_correction(objective, training.request, working)
        scheme, states = Fitter(objective, training.request).as_fitted(working)
        start = objective.evaluate(working, scheme, states)
        start = start if start.exact else start._replace(hessian=training.hessian)
        return cls(
            training.estimates.model,
            objective,
            scheme,
            start,
            tuple(one.working for one in training.estimates.other_maxima),
        )

    def climb(self, objective: Objective, working: Array, states: Sequence[Held]) -> tuple[Pass, bool]:
        """From far off, where the fit's own Hessian is no guide. Says whether it reached a maximum."""
        evaluate = evaluator(objective, self.scheme)
        at = evaluate(working, states)
        if not is_finite(at):
            return at, False
        if at.exact:
            return maximise(evaluate, at, _PRECISION / 10)
        everything = np.arange(len(working))
        return maximise_by_differences(
            evaluate, differenced(evaluate, at, everything), _PRECISION / 10, everything
        )

    @cached_property
    def _trapped(self) -> Array:
        """The working parameters of the random effects, if a refit could not leave the fit's values of them.

        Near a zero variance the score is zero for any data, and only an exact Hessian shows the way out.
        """
        model = self.model
        natural = self.objective.natural(self.start.working)
        near = (np.linalg.svd(model.standardised_factor(natural), compute_uv=False) < _NEAR_ZERO).any()
        moved = model.parameters.matrix[model.effects.indices[model.effects.indices != ZERO]].any(axis=0)
        return np.flatnonzero(moved & near & (not self.start.exact))

    def maximum(self, objective: Objective, states: Sequence[Held], finite: bool = True) -> Array | None:
        """None if it is not found, or if it must be `finite` and some estimate runs away."""
        ties = objective.ties and objective.ties.closed()
        objective = replace(objective, ties=ties)
        evaluate = evaluator(objective, self.scheme)
        trapped = self._trapped
        working = self.start.working.copy()
        # The last step is only as good as the Hessian, and a closed form's passes are cheap.
        careful = len(trapped) or (self.model.spec.linear and not self.start.exact)
        precision = _PRECISION / 10 if careful else _PRECISION
        # Working parameters are zero at the starting values, whose variances are of ordinary size.
        working[trapped] *= 0.7
        at = evaluate(working, states)
        if not np.isfinite(at.value):
            return None
        at = at if at.exact else differenced(evaluate, at._replace(hessian=self.start.hessian), trapped)
        at, converged = maximise(evaluate, at, precision, longest=precision / 5)
        for other in self.others:
            end, reached = self.climb(objective, other, states)
            if reached and end.value > at.value:
                at, converged = end, True
        if not converged or (finite and self._runaways(at) > self._runaways(self.start)):
            return None
        working = last_step(at).working
        return ties.onto(working) if ties else working

    def _runaways(self, at: Pass) -> int:
        """How many coefficients the data do not determine.

        A variance or a dispersion may sit at its limit.
        """
        curvature = Curvature.of(at)
        model = self.model
        if not curvature.flat.any():
            return 0
        point = model.parameters.at(at.working)
        tested = [one for one in model.quantities(point.natural) if one.scale == "tested"]
        return (
            int(along_flat(gradients_of(tested, point.jacobian), curvature.axes[:, curvature.flat]).sum())
            if tested
            else 0
        )

    def _states(self, weights: Sequence[Array]) -> list[Held]:
        pool = self.objective.pool
        return pool.keep(_reweighted, self.objective.blocks, self.start.states, pool.put(weights))

    def weighted(self, weights: Sequence[Array], finite: bool = True) -> Array | None:
        """With these weights for each chunk's subjects."""
        objective = self.objective
        if any(one.ordered for one in self.model.submodels):
            pool = objective.pool
            chunks = pool.keep(_with_weights, objective.chunks, pool.put(weights))
            objective = replace(objective, ties=objective.problem.ties(pool, chunks))
        return self.maximum(objective, self._states(weights), finite)

    def moved(self, estimates: Estimates, working: Array, weights: Sequence[Array]) -> Estimates:
        """To the maximum under these weights, with the jumps of any Cox baseline."""
        # Whole centres are left out, and the model must then know nothing of them.
        estimates = replace(estimates, working=working, model=estimates.model.changed(known_centres=None))
        if not self.model.spec.has_jumps:
            return estimates
        jumps = jumps_in(
            self.objective.pool, self.objective.evaluate(working, self.scheme, self._states(weights)).states
        )
        assert jumps is not None
        return estimates.with_jumps(jumps)

    def simulated(self, seed: tuple[int, ...]) -> Array | None:
        old = self.objective
        working = self.start.working
        model = self.model
        seeds = old.pool.put([(*seed, index) for index in range(len(old.chunks))])
        chunks = old.pool.keep(partial(simulate_chunk, model, old.natural(working)), old.chunks, seeds)
        objective = Objective.build(old.problem, old.pool, chunks, old.time_rung, old.natural(working))
        objective = replace(objective, correction=old.correction)
        states = objective.states
        if self.scheme.automatic:
            states = objective.choose_rungs(
                working, states, self.scheme, Fitter(objective, self.scheme.request).threshold()
            )[0]
        return self.maximum(objective, states)


class Resampling(NamedTuple):
    """The subjects' weights and, if they are resampled in clusters, their clusters."""

    bounds: Array
    weights: Array
    clusters: Array | None
    frequency: bool

    @classmethod
    def of(cls, training: Training) -> "Resampling":
        weights, clusters = zip(*training.study.run(_weights_and_clusters), strict=True)
        codes = None if clusters[0] is None else as_labels(concatenate(clusters)).compact().codes
        return cls(
            bounds_of(np.array(list(map(len, weights)))),
            np.concatenate(weights),
            codes,
            training.study.weight_type == "frequency",
        )

    def by_chunk(self, values: Array) -> list[Array]:
        return np.split(values, self.bounds[1:-1])

    def draw(self, seed: tuple[int, ...]) -> list[Array]:
        rng = np.random.default_rng(seed)
        if self.frequency and self.clusters is None:
            return self.by_chunk(
                rng.multinomial(round(self.weights.sum()), self.weights / self.weights.sum()).astype(float)
            )
        unit = np.arange(len(self.weights)) if self.clusters is None else self.clusters
        return self.by_chunk(
            self.weights
            * np.bincount(rng.integers(unit.max() + 1, size=unit.max() + 1), minlength=unit.max() + 1)[unit]
        )


def _weights_and_clusters(chunk: Chunk) -> tuple[Array, Any]:
    return chunk.weights, chunk.clusters and chunk.clusters.compact()


#: What is kept of the refit that a seed draws, or None if it failed.
Replicator = Callable[[Refitter, tuple[int, ...]], Array | None]


def _quantities(resampling: Resampling | None, refitter: Refitter, seed: tuple[int, ...]) -> Array | None:
    working = refitter.simulated(seed) if resampling is None else refitter.weighted(resampling.draw(seed))
    if working is None:
        return None
    return np.array([one.estimate for one in refitter.model.quantities(refitter.objective.natural(working))])


def _attempt(refitter: Refitter, replicator: Replicator, seed: tuple[int, ...]) -> Array | None:
    try:
        return replicator(refitter, seed)
    except (DataError, FitError, np.linalg.LinAlgError):
        return None


def _attempts(
    refitter: Refitter, replicator: Replicator, seeds: Sequence[tuple[int, ...]]
) -> list[Array | None]:
    return [_attempt(refitter, replicator, seed) for seed in seeds]


def check_replicates(n: int, seed: int) -> None:
    check_count("n", n, least=2)
    check_count("seed", seed, least=0)
    if n > _MOST_REPLICATES:
        raise FormulaError(f"{n:,} replicates were asked for; the limit is {_MOST_REPLICATES:,}.")


def replicated(
    refitter: Refitter, replicator: Replicator, n: int, seed: int, progress: bool | None
) -> list[Array | None]:
    """Each has a seed of its own, so the threads or workers that share them do not change them."""
    old = refitter.objective
    pool = old.pool
    results = []
    if len(old.chunks) <= _MANY_CHUNKS:
        here = replace(
            old,
            pool=Pool(1),
            chunks=pool.get(old.chunks),
            blocks=pool.get(old.blocks),
            states=pool.get(old.states),
        )
        refitter = replace(
            refitter, objective=here, start=refitter.start._replace(states=pool.get(refitter.start.states))
        )
    else:
        pool = Pool(1)
    size = int(np.clip(2_000 // refitter.objective.n_subjects, 1, 10))
    held = pool.put([refitter, replicator])
    batches = [[(seed, index) for index in range(start, min(start + size, n))] for start in range(0, n, size)]
    with Progress(progress, n) as bar:
        for start in range(0, len(batches), step := 4 * pool.threads):
            some = pool.put(batches[start : start + step])
            for batch in pool.run(_attempts, [held[0]] * len(some), [held[1]] * len(some), some):
                results += batch
                bar.advance("Bootstrap", len(batch))
    return results


def successes(results: Sequence[Array | None], failure: str) -> list[Array]:
    """With a warning of the others, which says what their `failure` may have been."""
    good = [result for result in results if result is not None]
    failed = len(results) - len(good)
    if len(good) < 2:
        raise FitError(
            f"{failed} of {len(results)} bootstrap refits failed; the data are too few for this model."
        )
    if failed:
        warn(f"{failed} of {len(results)} bootstrap refits {failure}, and were left out.", FitWarning)
    return good


class Replicates(NamedTuple):
    table: pd.DataFrame
    replicates: pd.DataFrame
    n_failed: int
    kind: str


def bootstrap(
    training: Training,
    reported: Reported,
    n: int,
    kind: str,
    seed: int,
    confidence: float,
    progress: bool | None,
) -> Replicates:
    check_choice("kind", kind, ("subject", "parametric"))
    check_replicates(n, seed)
    critical_value(confidence)
    if kind == "parametric" and training.estimates.model.spec.has_jumps:
        raise FormulaError("A parametric bootstrap is not offered under a Cox baseline. Use kind='subject'.")
    if kind == "parametric" and (training.study.weight_type or training.estimates.errors != "model"):
        raise FormulaError("A parametric bootstrap cannot mimic weights or clusters. Use kind='subject'.")
    resampling = Resampling.of(training) if kind == "subject" else None
    if resampling is not None and len(resampling.weights) == 1:
        raise FormulaError("Crossed factors have no independent subjects to resample. Use kind='parametric'.")
    results = replicated(Refitter.of(training), partial(_quantities, resampling), n, seed, progress)
    return _summarise(reported, results, kind, confidence)


def _summarise(reported: Reported, results: list[Array | None], kind: str, confidence: float) -> Replicates:
    good = successes(results, "did not converge or had an infinite estimate")
    values = np.where(reported.aliased, np.nan, good)
    low, high = np.quantile(values, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
    table = reported.table()[["part", "term", "estimate"]].assign(
        std_error=values.std(axis=0, ddof=1), ci_low=low, ci_high=high
    )
    return Replicates(table, pd.DataFrame(values, columns=reported.names), len(results) - len(good), kind)


def fold_estimates(training: Training, folds: int, seed: int) -> list[tuple[Estimates, list[Array]]]:
    """For each fold: the estimates without it, and its subjects in each chunk. Clusters stay together."""
    check_count("folds", folds, least=2)
    check_count("seed", seed, least=0)
    resampling = Resampling.of(training)
    refitter = Refitter.of(training)
    found = []
    unit = np.arange(len(resampling.weights)) if resampling.clusters is None else resampling.clusters
    if folds > unit.max() + 1:
        raise FormulaError(
            f"There are only {unit.max() + 1} subjects or clusters to share among {folds} folds."
        )
    fold = np.random.default_rng(seed).permutation(unit.max() + 1)[unit] % folds
    for index in range(folds):
        # A rare level may have no event outside the fold. Its risk is then zero, as a new fit would say.
        weights = resampling.by_chunk(resampling.weights * (fold != index))
        working = refitter.weighted(weights, finite=False)
        if working is None:
            raise FitError(f"The fit without fold {index + 1} did not converge. Try a simpler model.")
        found.append(
            (
                refitter.moved(training.estimates, working, weights),
                [np.flatnonzero(part) for part in resampling.by_chunk(fold == index)],
            )
        )
    return found
