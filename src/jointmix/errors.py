"""The errors and warnings that users see, and the wording they share."""

import contextlib
import difflib
import os
import warnings
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path
from sys import _getframe
from typing import Any

# Public functions run inside a decorator from contextlib.
_OURS = (str(Path(__file__).parent) + os.sep, contextlib.__file__)


class FormulaError(ValueError):
    """A formula or an option cannot be understood."""


class DataError(ValueError):
    """The data cannot be used as they are."""


class FitError(RuntimeError):
    """The fit failed. `last_iterate` holds the estimates that it had reached, if any."""

    def __init__(self, message: str, last_iterate: Any = None) -> None:
        super().__init__(message)
        self.last_iterate = last_iterate


class DataWarning(UserWarning):
    """Subjects or rows were left out, or the data look wrong."""


class FitWarning(UserWarning):
    """The fit ended, but part of it should not be trusted."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the caller's own line, however deep in the package the cause was found."""
    frame, level = _getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_OURS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def first_few(items: Iterable[object], limit: int = 5) -> str:
    """The first distinct items, as `1, 2, 3 and 4 more`."""
    distinct = dict.fromkeys(items)
    shown = ", ".join(str(item) for item in islice(distinct, limit))
    return shown if len(distinct) <= limit else f"{shown} and {len(distinct) - limit} more"


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence that helps someone who typed `name` and meant one of `known`."""
    by_lower = {other.lower(): other for other in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f"Did you mean `{by_lower[close[0]]}`?" if close else f"Choose from: {first_few(known, 25)}."


def check_choice(option: str, value: object, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise FormulaError(f"`{option}` cannot be {value!r}. {suggestion(str(value), known)}")
