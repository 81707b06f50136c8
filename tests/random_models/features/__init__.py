"""Everything that a case can have. Importing a module enters its features in the table."""

from tests.random_models.features import dispersion, events, hard, responses, tables
from tests.random_models.features.table import FEATURES

__all__ = ["FEATURES", "dispersion", "events", "hard", "responses", "tables"]
