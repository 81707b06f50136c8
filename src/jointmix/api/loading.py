"""`load`."""

import os

from jointmix.api.glmm import GlmmFit
from jointmix.api.joint import JointFit
from jointmix.models.glmm.model import GlmmModel
from jointmix.storage import load_fit


def load(path: str | os.PathLike[str]) -> GlmmFit | JointFit:
    """A fit that was written by `save`. Opening one runs no code from the file."""
    estimates, training, fingerprint = load_fit(path)
    return (GlmmFit if isinstance(estimates.model, GlmmModel) else JointFit)(estimates, training, fingerprint)
