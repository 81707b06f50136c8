"""The best of the maxima that several starting points lead to."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from jointmix.arrays import Array
from jointmix.errors import FitError
from jointmix.estimation.fitting import Maximum, Solution
from jointmix.estimation.objective import Evaluation

#: Log-likelihoods this close belong to one maximum. The parameters need not agree, since the signs of
#: the random effects are arbitrary.
SAME_HEIGHT = 0.005
# A coarse rule's value at its maximum is only as good as the rule.
_SAME_SHARE = 1e-6
_MOST_FINISHED = 3
# So far below the best, a rough maximum is not worth finishing. A coarse rule errs by a little for each term.
_HOPELESS, _HOPELESS_A_TERM = 10.0, 0.02


def rough_maxima(starts: Sequence[Array], climb: Callable[[Array], Evaluation]) -> list[Evaluation]:
    """The highest few, in order. One start leaves nothing to choose, and gives none."""
    peaks: list[Evaluation] = []
    for start in starts if len(starts) > 1 else ():
        try:
            end = climb(start)
        except FitError:
            continue
        if all(abs(end.value - peak.value) > SAME_HEIGHT + _SAME_SHARE * abs(peak.value) for peak in peaks):
            peaks.append(end)
    return sorted(peaks, key=lambda peak: -peak.value)[:_MOST_FINISHED]


def _is_better(new: Solution, old: Solution) -> bool:
    """Without convergence, a value counts only as far as its integrals can be trusted."""
    mine, theirs = (
        one.at.value - (0 if one.converged else SAME_HEIGHT + one.certificate.llf_error) for one in (new, old)
    )
    return mine > theirs


def best_maximum(
    starts: Sequence[Array],
    climb: Callable[[Array], Evaluation],
    finish: Callable[[Array], Solution],
    n_terms: int,
) -> Solution:
    """`climb` goes to a maximum under a coarse rule, and `finish` makes a whole fit."""
    peaks = rough_maxima(starts, climb)
    best = finish(peaks[0].working if peaks else starts[0])
    others = []
    for peak in peaks[1:]:
        if peak.value < peaks[0].value - _HOPELESS - _HOPELESS_A_TERM * n_terms:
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
    lower = [one for one in others if one.llf < best.at.value - SAME_HEIGHT / 10]
    return replace(best, other_maxima=tuple(sorted(lower, key=lambda one: -one.llf)))
