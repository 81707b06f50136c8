"""Mixed models and joint models of markers and survival, by exact maximum likelihood."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jointmix.errors import DataError, DataWarning, FitError, FitWarning, FormulaError

if TYPE_CHECKING:
    from jointmix import datasets as datasets
    from jointmix.api.classes import compare_classes as compare_classes
    from jointmix.api.family import Family as Family
    from jointmix.api.fit import compare as compare
    from jointmix.api.glmm import GlmmFit as GlmmFit
    from jointmix.api.glmm import glmm as glmm
    from jointmix.api.joint import JointFit as JointFit
    from jointmix.api.joint import joint as joint
    from jointmix.api.loading import load as load
    from jointmix.api.planning import simulate as simulate
    from jointmix.api.pooling import PooledFit as PooledFit
    from jointmix.api.pooling import pool as pool
    from jointmix.api.survival import SurvivalFit as SurvivalFit
    from jointmix.api.survival import survival as survival
    from jointmix.api.validation import cross_validate as cross_validate
    from jointmix.api.validation import evaluate_risks as evaluate_risks
    from jointmix.data.files import read as read
    from jointmix.data.spells import spells as spells
    from jointmix.integration.distributions import Discrete as Discrete
    from jointmix.integration.distributions import Normal as Normal
    from jointmix.integration.integrate import integrate as integrate
    from jointmix.integration.shared import shared_effect as shared_effect

# Loaded on first use, so that `jointmix --help` does not wait for NumPy, pandas and Numba.
_HOMES = {
    "Discrete": "integration.distributions",
    "compare": "api.fit",
    "compare_classes": "api.classes",
    "Family": "api.family",
    "cross_validate": "api.validation",
    "evaluate_risks": "api.validation",
    "load": "api.loading",
    "pool": "api.pooling",
    "PooledFit": "api.pooling",
    "simulate": "api.planning",
    "GlmmFit": "api.glmm",
    "JointFit": "api.joint",
    "Normal": "integration.distributions",
    "glmm": "api.glmm",
    "integrate": "integration.integrate",
    "joint": "api.joint",
    "read": "data.files",
    "spells": "data.spells",
    "survival": "api.survival",
    "SurvivalFit": "api.survival",
    "shared_effect": "integration.shared",
}

__all__ = ["DataError", "DataWarning", "FitError", "FitWarning", "FormulaError", "datasets"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("jointmix.datasets")
    if name == "__version__":
        return import_module("importlib.metadata").version("jointmix")
    if name not in _HOMES:
        raise AttributeError(f"module 'jointmix' has no attribute {name!r}")
    return getattr(import_module(f"jointmix.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
