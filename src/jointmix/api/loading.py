"""`load`."""

import os
from collections.abc import Iterable

from jointmix.api.glmm import GlmmFit
from jointmix.api.joint import JointFit
from jointmix.api.survival import SurvivalFit
from jointmix.errors import FormulaError
from jointmix.likelihood.families.own import OwnFamily
from jointmix.storage import load_fit


def load(
    path: str | os.PathLike[str], family: OwnFamily | Iterable[OwnFamily] = ()
) -> GlmmFit | JointFit | SurvivalFit:
    """A fit that was written by `save`. Opening one runs no code from the file.

    Parameters
    ----------
    path
        The JSON file.
    family
        If it was fitted with a `Family` of your own, that again; or several in a list.
    """
    given = list(family) if isinstance(family, Iterable) and not isinstance(family, str) else [family]
    own = {one.name: one.family for one in given if isinstance(one, OwnFamily)}
    if len(own) < len(given):
        raise FormulaError("`family` takes a `jointmix.Family`, or a list of them with different names.")
    estimates, training, fingerprint = load_fit(path, own)
    model = estimates.model
    kind = GlmmFit if not model.hazards else JointFit if model.submodels else SurvivalFit
    return kind(estimates, training, fingerprint)
