"""The best maximum of a model with latent classes, with the classes in order of size."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

import numpy as np

from jointmix.arrays import Array, Indices
from jointmix.errors import FitError
from jointmix.estimation.cluster import ClusterPool
from jointmix.estimation.finishing import last_step
from jointmix.estimation.fitting import CLIMB_PRECISION, Fitter, Solution, evaluator
from jointmix.estimation.newton import Ascent, is_finite, maximise
from jointmix.estimation.objective import Objective, Pass, spread_out
from jointmix.estimation.partitions import Vacancy, random_partition, whitened
from jointmix.estimation.pool import Held, Pool
from jointmix.estimation.progress import Progress
from jointmix.integration.ladder import Request
from jointmix.likelihood.block import BlockState
from jointmix.likelihood.classes import ClassBlock
from jointmix.likelihood.parameters import Group, Point
from jointmix.likelihood.scheme import Scheme
from jointmix.models.blocks import Likelihood
from jointmix.models.chunks import Chunk, Study
from jointmix.models.model import Model
from jointmix.models.predictor import DISPERSION
from jointmix.models.spec import LATENT

#: A class with fewer subjects than this cannot show a variance of its own.
FEW_SUBJECTS = 5.0
# A large study is searched on about this many subjects.
_SEARCHED = 5_000
# For each class: the fewest starts, the most, and how many must reach the best for the search to end.
_FEWEST_STARTS, _MOST_STARTS, _ENOUGH_HITS = 4, 25, 2
# A start leaves each subject this share of the other classes, so that no parameter runs to infinity.
_DOUBT = 0.02
# Newton steps with the classes held; more of those, if most of the way is left; and then steps without.
_HELD_STEPS, _MORE_HELD_STEPS, _FREE_STEPS = 2, 6, 60
# A rearrangement is given up if it starts this far below the maximum that it came from. So are all a class's
# fringes, if the first so many do.
_LAGGING, _PROBES = 25.0, 2
# A working parameter beyond this is on its way to infinity.
_FAR = 6.0
# From this many standard errors away, the height of a maximum is known well enough to recognise it.
_NEAR_TOP = 0.5
_SAME_HEIGHT = 0.02
# So many maxima are finished on all the data, if they are within this of the best.
_MOST_FINISHED, _CONTENDING = 3, 2.0


def has_own_noise(model: Model) -> bool:
    """Whether the likelihood can rise without end as a class closes on a few subjects."""
    return any(LATENT in one.spec.variables for one in model.predictors if one.role == DISPERSION)


def subject_probabilities(natural: Array, scheme: Scheme, block: ClassBlock, state: BlockState) -> Array:
    """(subjects, classes). A block's first contributions are its subjects'."""
    return block.probabilities(natural, scheme, state)[: block.contributions.subject.max() + 1]


def _sizes(natural: Array, scheme: Scheme, block: ClassBlock, state: BlockState, chunk: Chunk) -> Array:
    return np.asarray(chunk.weights @ subject_probabilities(natural, scheme, block, state))


def _features(point: Point, scheme: Scheme, block: ClassBlock, state: BlockState) -> Array:
    first, second = block.class_scores(point, scheme, state)[:2]
    return block.by_subject(second - first)


def _holding(state: BlockState, memberships: Array | None) -> BlockState:
    return state._replace(memberships=memberships)


def _reordered(natural: Array, scheme: Scheme, order: Indices, block: ClassBlock, state: BlockState) -> Array:
    return subject_probabilities(natural, scheme, block, state)[:, order]


class _Climber:
    """Under the cheapest rule. `alike` are the working parameters at which the classes do not differ."""

    def __init__(self, objective: Objective, request: Request, alike: Array) -> None:
        self.objective, self._alike = objective, alike
        self.scheme = Fitter(objective, request).scheme_at(alike)
        self._evaluate = evaluator(objective, self.scheme)

    def from_memberships(
        self, memberships: Sequence[Held], held_steps: int, working: Array | None = None
    ) -> Pass:
        """Near where the likelihood would be highest if the subjects had these shares in the classes."""
        pool = self.objective.pool
        working = self._alike if working is None else working
        at = self._evaluate(working, pool.keep(_holding, self.objective.states, memberships))
        if not is_finite(at):
            return at
        start, at = at, maximise(self._evaluate, at, CLIMB_PRECISION, np.inf, steps=held_steps).at
        # Steps that were too long are not taken, and without any the classes would stay alike.
        if last_step(at).value - at.value > at.value - start.value:
            at = maximise(self._evaluate, at, _NEAR_TOP, np.inf, steps=_MORE_HELD_STEPS).at
        return self._evaluate(at.working, pool.keep(partial(_holding, memberships=None), at.states))

    def climbed(self, at: Pass, precision: float = CLIMB_PRECISION, steps: int = _FREE_STEPS) -> Ascent:
        return (
            maximise(self._evaluate, at, precision, np.inf, 3, steps) if is_finite(at) else Ascent(at, False)
        )

    def sizes(self, working: Array) -> Array:
        objective = self.objective
        work = partial(_sizes, objective.natural(working), self.scheme)
        return np.asarray(sum(objective.pool.run(work, objective.blocks, objective.states, objective.chunks)))

    def in_order_of_size(self, working: Array) -> Array:
        """Holding each class's members under its new number leads to the same maximum, renumbered."""
        objective = self.objective
        order = np.argsort(-self.sizes(working), kind="stable")
        if (np.diff(order) > 0).all():
            return working
        work = partial(_reordered, objective.natural(working), self.scheme, order)
        memberships = objective.pool.keep(work, objective.blocks, objective.states)
        at = self.climbed(self.from_memberships(memberships, _FREE_STEPS)).at
        before = self._evaluate(working, objective.states)
        return at.working if at.value > before.value - _SAME_HEIGHT else working


@dataclass
class _Peak:
    at: Pass
    #: Whether it is a maximum at which no class has collapsed.
    sound: bool
    hits: int = 0
    rearranged: bool = False

    @property
    def rank(self) -> tuple[bool, float]:
        return self.sound, self.at.value


class _Search:
    """Random starts, and rearrangements of the best maximum so far, until enough starts agree on that."""

    def __init__(self, model: Model, objective: Objective, request: Request, alike: Array) -> None:
        self.climber = _Climber(objective, request, alike)
        self._objective = objective
        self._count = model.spec.classes
        self._least_size = FEW_SUBJECTS * has_own_noise(model)
        # With no random effect to take up an odd subject, many more small classes make a maximum.
        self._effort = 1 if model.effects.names else 2
        self._rng = np.random.default_rng(request.seed)
        work = partial(_features, model.parameters.at(alike), self.climber.scheme)
        by_chunk = objective.pool.run(work, objective.blocks, objective.states)
        self._ends = np.cumsum([len(one) for one in by_chunk])[:-1]
        self._features = whitened(np.nan_to_num(np.vstack(by_chunk)))
        #: The best first.
        self.peaks: list[_Peak] = []
        self.n_starts = 0

    def _known(self, height: float, converged: bool) -> _Peak | None:
        alike = (one for one in self.peaks if abs(one.at.value - height) < _SAME_HEIGHT)
        return next((one for one in alike if one.sound >= converged), None)

    def _begun(self, codes: Indices, working: Array | None = None) -> Pass:
        known = np.eye(self._count)[codes]
        memberships = (1 - _DOUBT) * known + _DOUBT * (known.sum(axis=0) + 1) / (len(codes) + self._count)
        held = self._objective.pool.put(np.split(memberships, self._ends))
        return self.climber.from_memberships(held, _HELD_STEPS, working)

    def _climb(self, at: Pass) -> _Peak | None:
        if not is_finite(at):
            return None
        at, converged = self.climber.climbed(at, _NEAR_TOP)
        if converged and (peak := self._known(last_step(at).value, True)):
            return peak
        at, converged = self.climber.climbed(at) if converged else (at, False)
        if peak := self._known(at.value, converged):
            return peak
        enough = not self._least_size or self.climber.sizes(at.working).min() >= self._least_size
        peak = _Peak(at, converged and enough)
        self.peaks = sorted([*self.peaks, peak], key=lambda one: one.rank, reverse=True)
        return peak

    def start(self) -> None:
        self.n_starts += 1
        if peak := self._climb(self._begun(random_partition(self._features, self._count, self._rng))):
            peak.hits += 1

    def _rearrange(self, peak: _Peak) -> None:
        """Only one that leads to a higher maximum counts as a start."""
        peak.rearranged = True
        objective = self._objective
        work = partial(subject_probabilities, objective.natural(peak.at.working), self.climber.scheme)
        probabilities = np.vstack(objective.pool.run(work, objective.blocks, objective.states))
        floor = peak.at.value - _LAGGING if peak.sound else -np.inf
        # From an unsound maximum, some parameters may be too far out to come back.
        origin = peak.at.working if peak.sound and np.abs(peak.at.working).max() < _FAR else None

        def is_promising(codes: Indices) -> bool:
            at = self._begun(codes, origin)
            if not at.value > floor:
                return False
            if (found := self._climb(at)) and found.rank > peak.rank:
                self.n_starts += 1
                found.hits += 1
            return True

        # Giving up the largest class is much the same as giving up its neighbour.
        for given_up in np.argsort(probabilities.sum(axis=0))[:-1]:
            vacancy = Vacancy(self._features, np.nan_to_num(probabilities), given_up)
            fringes = vacancy.from_fringes(self._rng, self._effort)
            promising = [is_promising(codes) for codes in islice(fringes, _PROBES)]
            for codes in chain(vacancy.from_halves(self._rng), fringes if any(promising) else ()):
                is_promising(codes)

    def run(self) -> None:
        while self.n_starts < _MOST_STARTS * self._count:
            self.start()
            if self.n_starts < _FEWEST_STARTS * self._count or not self.peaks:
                continue
            while not self.peaks[0].rearranged:
                self._rearrange(self.peaks[0])
            if self.peaks[0].hits >= _ENOUGH_HITS * self._count:
                return


def _with_all_parameters(frozen: Model, alike: Model, working: Array, study: Study) -> tuple[Model, Array]:
    """The other classes' covariances start as the first's."""
    assert frozen.classes is not None
    natural = alike.parameters.at(working).natural
    first, *others = frozen.all_effects
    present = first.indices >= 0
    scaling = alike.parameters.matrix[first.indices[present]]
    own = scaling[:, scaling.any(axis=0)]
    groups = [Group(one.indices[present], natural[first.indices[present]], own) for one in others]
    parameters = alike.parameters.freeing([*groups, *frozen.classes.groups(study)])
    model = alike.changed(parameters=parameters, classes=frozen.classes, all_effects=frozen.all_effects)
    return model, np.pad(working, (0, parameters.n_working - len(working)))


def _n_subjects(chunk: Chunk) -> int:
    return len(chunk.ids)


def _searched_part(study: Study) -> Study:
    """It is brought here, since a search makes hundreds of small passes."""
    count = int(np.ceil(_SEARCHED / np.mean(study.run(_n_subjects))))
    chunks = study.pool.get(spread_out(study.chunks, min(count, len(study.chunks))))
    pool = Pool() if isinstance(study.pool, ClusterPool) else study.pool
    return replace(study, pool=pool, chunks=pool.put(chunks))


def _objective(model: Model, study: Study, working: Array, progress: Progress) -> Objective:
    natural = model.parameters.at(working).natural
    return replace(
        Objective.build(Likelihood(model), study.pool, study.chunks, 0, natural), progress=progress
    )


def fit_classes(
    frozen: Model, alike: Model, working: Array, study: Study, request: Request, progress: Progress
) -> tuple[Model, Solution]:
    """From the model `alike`, whose classes do not differ at these working parameters."""
    model, working = _with_all_parameters(frozen, alike, working, study)
    part = _searched_part(study)
    search = _Search(model, _objective(model, part, working, progress), request, working)
    search.run()
    if not search.peaks:
        raise FitError("The likelihood is not finite at any start of the classes. Try fewer.", working)

    def finish(peak: _Peak) -> Solution:
        start = search.climber.in_order_of_size(peak.at.working)
        solution = Fitter(_objective(model, study, start, progress), request).fit(start)
        # All the data, or a finer rule, may turn two classes of nearly one size.
        ordered = _Climber(solution.objective, request, working).in_order_of_size(solution.at.working)
        if ordered is not solution.at.working:
            solution = Fitter(solution.objective, request).fit(ordered)
        return replace(solution, starts=(search.n_starts, peak.hits))

    best, *others = search.peaks[:_MOST_FINISHED]
    exact = search.climber.objective.rank == 0 and len(part.chunks) == len(study.chunks)
    solutions = [finish(best)]
    for peak in others:
        if not exact and peak.sound and peak.at.value > best.at.value - _CONTENDING:
            with suppress(FitError):
                solutions.append(finish(peak))
    top = max(solutions, key=lambda one: (one.converged, one.at.value))
    return model, next(one for one in solutions if one.at.value > top.at.value - _SAME_HEIGHT or one is top)
