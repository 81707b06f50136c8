"""A model with latent classes is checked as an ordinary one, with each subject in a class that is drawn.

If the model is right, the data with those classes are distributed as they would be with the true ones.
"""

from dataclasses import replace

import numpy as np

from jointmix.arrays import Array
from jointmix.estimation.progress import Progress
from jointmix.inference.conclusion import estimates_of
from jointmix.inference.training import Training
from jointmix.likelihood.block import BlockState
from jointmix.likelihood.classes import ClassBlock
from jointmix.likelihood.scheme import Scheme
from jointmix.models.chunks import Chunk
from jointmix.models.class_search import subject_probabilities
from jointmix.models.classes import drawn_classes, in_classes
from jointmix.models.fitting import fit_model
from jointmix.models.model import Model
from jointmix.models.spec import BY_CLASS


def _completed(
    natural: Array, scheme: Scheme, block: ClassBlock, state: BlockState, chunk: Chunk, seed: tuple[int, ...]
) -> Chunk:
    shares = subject_probabilities(natural, scheme, block, state)
    # The checks make their own draws from the same seed, which must not repeat these.
    return in_classes(shares.shape[1], drawn_classes(shares, np.random.default_rng((*seed, 1))), chunk)


def with_drawn_classes(training: Training, seed: int) -> Training:
    """Itself, if it has no classes."""
    old = training.estimates.model
    if not old.classes:
        return training
    if old.spec.covariance == BY_CLASS:
        old.refuse_classes(
            f"Under covariance={BY_CLASS!r}, a check of the model", "Use `residuals('quantile')`."
        )
    study = replace(training.study, chunks=training.study.pool.put(training.run_seeded(_completed, seed)))
    known = Model(old.spec, old.frozen).given_class(0)
    model, solution = fit_model(known, study, training.request, Progress())
    estimates = estimates_of(model, solution, study, training.estimates.counts)
    rung, hessian = solution.objective.time_rung, solution.at.hessian
    return replace(training, estimates=estimates, study=study, time_rung=rung, hessian=hessian)
