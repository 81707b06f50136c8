"""The best of the maxima that several starting points lead to."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from jointmix.arrays import Array
from jointmix.errors import FitError
from jointmix.estimation.fitting import Maximum, Solution
from jointmix.estimation.objective import Pass

#: Log-likelihoods this close belong to one maximum. The parameters need not agree, since the signs of
#: the random effects are arbitrary.
SAME_HEIGHT = 0.005
# A coarse rule's value at its maximum is only as good as the rule.
_SAME_SHARE = 1e-6
# Finished fits are accurate, so a smaller gap tells two of them apart.
_LOWER = SAME_HEIGHT / 10
_MOST_FINISHED = 3
# So far below the best, a rough maximum is not worth finishing.
# A coarse rule errs by a little for each contribution.
_HOPELESS, _HOPELESS_A_CONTRIBUTION = 10.0, 0.02


def rough_maxima(starts: Sequence[Array], climb: Callable[[Array], Pass]) -> list[Pass]:
    """The highest few, in order. One start leaves nothing to choose, and gives none."""
    peaks: list[Pass] = []
    for start in starts if len(starts) > 1 else ():
        try:
            end = climb(start)
        except FitError:
            continue
        if all(abs(end.value - peak.value) > SAME_HEIGHT + _SAME_SHARE * abs(peak.value) for peak in peaks):
            peaks.append(end)
    return sorted(peaks, key=lambda peak: -peak.value)[:_MOST_FINISHED]


def _doubt(solution: Solution) -> float:
    """Without convergence, a value counts only as far as its integrals can be trusted."""
    return 0.0 if solution.converged else SAME_HEIGHT + solution.certificate.llf_error


def _is_better(new: Solution, old: Solution) -> bool:
    return new.at.value - _doubt(new) > old.at.value - _doubt(old)


def _first_finished(
    peaks: Sequence[Pass], finish: Callable[[Array], Solution]
) -> tuple[Solution, Sequence[Pass]]:
    """The fit from the highest peak that gives one, with that peak and those below it."""
    for place, peak in enumerate(peaks[:-1]):
        with suppress(FitError):
            return finish(peak.working), peaks[place:]
    return finish(peaks[-1].working), peaks[-1:]


def best_maximum(
    starts: Sequence[Array],
    climb: Callable[[Array], Pass],
    finish: Callable[[Array], Solution],
    n_contributions: int,
) -> Solution:
    """`climb` goes to a maximum under a coarse rule, and `finish` makes a whole fit."""
    peaks = rough_maxima(starts, climb)
    if not peaks:
        return finish(starts[0])
    best, (top, *rest) = _first_finished(peaks, finish)
    others = []
    for peak in rest:
        if peak.value < top.value - _doubt(best) - _HOPELESS - _HOPELESS_A_CONTRIBUTION * n_contributions:
            others.append(Maximum(peak.value, peak.working))
            continue
        try:
            other = finish(peak.working)
        except FitError:
            continue
        if _is_better(other, best):
            best, other = other, best
        if other.converged:
            others.append(Maximum(other.at.value, other.at.working))
    lower = [one for one in others if one.llf < best.at.value - _LOWER]
    return replace(best, other_maxima=tuple(sorted(lower, key=lambda one: -one.llf)))
