"""`load`."""

import os

from jointmix.api.glmm import GlmmFit
from jointmix.api.joint import JointFit
from jointmix.storage import load_fit


def load(path: str | os.PathLike[str]) -> GlmmFit | JointFit:
    """A fit that was written by `save`. Opening one runs no code from the file."""
    estimates, training, fingerprint = load_fit(path)
    return (JointFit if estimates.model.transitions else GlmmFit)(estimates, training, fingerprint)
