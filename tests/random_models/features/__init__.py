"""Everything that a case can have. Importing a module enters its features in the table."""

from tests.random_models.features import (
    censoring,
    classes,
    dispersion,
    events,
    figures,
    hard,
    histories,
    residuals,
    responses,
    tables,
    zeros,
)
from tests.random_models.features.table import FEATURES

__all__ = [
    "FEATURES",
    "censoring",
    "classes",
    "dispersion",
    "events",
    "figures",
    "hard",
    "histories",
    "residuals",
    "responses",
    "tables",
    "zeros",
]
