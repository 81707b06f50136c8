"""How well a fit's latent classes part its subjects, and which of them should not be trusted."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy import special

from jointmix.arrays import Array, added
from jointmix.estimation.fitting import Solution
from jointmix.likelihood.block import BlockState
from jointmix.likelihood.classes import ClassBlock
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Chunk
from jointmix.models.class_search import FEW_SUBJECTS, has_own_noise, subject_probabilities
from jointmix.models.estimates import Estimates
from jointmix.models.model import Model
from jointmix.models.spec import BY_CLASS

# A class is empty below this many subjects.
_EMPTY = 0.5
# Two classes coincide if subjects' log-likelihoods in them differ by less than this, as a root mean square.
_ALIKE = 0.1
_FAR_APART = 100.0


def _sums(
    natural: Array, scheme: Scheme, block: ClassBlock, state: BlockState, chunk: Chunk
) -> tuple[Array, ...]:
    probabilities = subject_probabilities(natural, scheme, block, state)
    assigned = np.eye(probabilities.shape[1])[probabilities.argmax(axis=1)].T * chunk.weights
    logs = block.log_densities(natural, scheme, state)[: len(probabilities)]
    gaps = np.fmin(np.abs(logs[:, :, None] - logs[:, None]), _FAR_APART)
    return (
        assigned.sum(axis=1),
        assigned @ probabilities,
        chunk.weights @ special.entr(probabilities).sum(axis=1),
        np.tensordot(chunk.weights, gaps**2, 1),
    )


def class_facts(model: Model, solution: Solution) -> dict[str, Any]:
    """Plain numbers, which name no subject. A subject is *assigned* to their most probable class."""
    objective, count = solution.objective, model.spec.classes
    work = partial(_sums, objective.natural(solution.at.working), solution.scheme)
    assigned, sums, doubt, gaps = added(
        objective.pool.run(work, objective.blocks, solution.at.states, objective.chunks)
    )
    total = assigned.sum()
    assert solution.starts is not None
    return {
        "sizes": sums.sum(axis=0).tolist(),
        "assigned": assigned.tolist(),
        "mean_probabilities": (sums / np.maximum(assigned, 1e-300)[:, None]).tolist(),
        "doubt": float(doubt),
        "entropy": float(1 - doubt / total / np.log(count)),
        "alike": [list(pair) for pair in combinations(range(count), 2) if gaps[pair] < _ALIKE**2 * total],
        "starts": solution.starts[0],
        "reached": solution.starts[1],
    }


def class_faults(estimates: Estimates) -> Iterator[str]:
    """A sentence for each."""
    if not estimates.model.classes:
        return
    facts = estimates.counts["classes"]
    own_variance = has_own_noise(estimates.model) or estimates.model.spec.covariance == BY_CLASS
    for number, size in enumerate(facts["sizes"], 1):
        if size < _EMPTY:
            yield f"Class {number} is empty. Use fewer classes."
        elif size < FEW_SUBJECTS and own_variance:
            yield (
                f"The variance of class {number} has collapsed onto about {size:.0f} of the subjects. Use "
                "fewer classes, or one variance for all."
            )
        elif size < FEW_SUBJECTS:
            yield (
                f"Class {number} holds only about {size:.0f} of the subjects, so it may be no more than "
                "outliers, and its standard errors do not hold. Look at those subjects, or use fewer classes."
            )
    for one, other in facts["alike"]:
        yield f"Classes {one + 1} and {other + 1} coincide: the data cannot tell them apart. Use fewer."
    if facts["reached"] < 2:
        yield (
            f"Only one of {facts['starts']} starts reached this maximum, so there may be a higher one. Try "
            "another `seed`, or fewer classes."
        )


def icl(estimates: Estimates) -> float:
    """BIC, plus twice the entropy of the subjects' probabilities."""
    return float(estimates.bic + 2 * estimates.counts.get("classes", {"doubt": 0.0})["doubt"])
