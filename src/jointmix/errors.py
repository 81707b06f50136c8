"""The errors and warnings that users see, and the wording they share."""

import contextlib
import difflib
import os
import re
import warnings
from collections.abc import Collection, Iterable, Mapping
from itertools import islice, takewhile
from pathlib import Path
from sys import _getframe
from typing import Any

# Public functions run inside a decorator from contextlib.
_OURS = (str(Path(__file__).parent) + os.sep, contextlib.__file__)
#: A name that a formula takes without backticks, unless it is one of its words.
PLAIN_NAME = r"[^\W\d][\w.]*"
_FORMULA_WORDS = ("TRUE", "FALSE", "True", "False", "np.pi", "and", "or", "not", "in")
# Among shorter names one letter makes another meaning, as in lag and log, or tan and tanh.
_SHORTEST_MISSPELT = 6


class FormulaError(ValueError):
    """A formula or an option cannot be understood."""


class DataError(ValueError):
    """The data cannot be used as they are."""


class FitError(RuntimeError):
    """The fit failed.

    Parameters
    ----------
    message
        What went wrong.
    last_iterate
        The estimates that it had reached, if any. They are kept under this name.
    """

    def __init__(self, message: str, last_iterate: Any = None) -> None:
        super().__init__(message)
        self.last_iterate = last_iterate


class DataWarning(UserWarning):
    """Subjects or rows were left out, or the data look wrong, as when the two clocks seem to differ."""


class FitWarning(UserWarning):
    """The fit ended, but part of it should not be trusted.

    An estimate is infinite or not identified, a test is missing, or the tolerance was not reached.
    """


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the caller's own line, however deep in the package the cause was found."""
    frame = _getframe()
    level = 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, category, stacklevel=level)


def first_few(items: Iterable[object], limit: int = 5) -> str:
    """The first distinct items, as `1, 2, 3 and 4 more`."""
    distinct = dict.fromkeys(items)
    shown = ", ".join(str(item) for item in islice(distinct, limit))
    return shown if len(distinct) <= limit else f"{shown} and {len(distinct) - limit} more"


def spelled(name: str) -> str:
    """A name as it must be written in a formula."""
    if re.fullmatch(PLAIN_NAME, name) and name not in _FORMULA_WORDS:
        return name
    return repr(name) if "`" in name or not name else f"`{name}`"


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence that helps someone who typed `name` and meant one of `known`: a column, a term or a file."""
    by_lower = {other.lower(): other for other in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f"Did you mean `{by_lower[close[0]]}`?" if close else f"Choose from: {first_few(known, 25)}."


def _common_length(one: str, other: str) -> int:
    return len(list(takewhile(bool, map(str.__eq__, one, other))))


def _is_slip(typed: str, meant: str) -> bool:
    """Whether they differ only as a slip of the hand would make them."""
    typed, meant = (re.sub(r"[\W_]", "", text.lower()) for text in (typed, meant))
    start = _common_length(typed, meant)
    end = _common_length(typed[start:][::-1], meant[start:][::-1])
    wrong, right = (text[start : len(text) - end] for text in (typed, meant))
    if not wrong + right:
        return True
    # A first letter or a digit tells models apart, as in loglog and cloglog.
    if start == 0 or not (wrong + right).isalpha():
        return False
    swapped = len(wrong) == 2 and wrong == right[::-1]
    return swapped or (len(typed) >= _SHORTEST_MISSPELT and max(len(wrong), len(right)) == 1)


def choices(name: str, known: Collection[str]) -> str:
    """As `suggestion`, for names that choose a model: a name that is merely like `name` is another model."""
    meant = [other for other in known if _is_slip(name, other)]
    return f"Did you mean `{meant[0]}`?" if len(meant) == 1 else f"Choose from: {first_few(known, 60)}."


def check_choice(
    option: str, value: object, known: Collection[str], our_ways: Mapping[str, str] | None = None
) -> None:
    """`our_ways` says what to write in place of other packages' names, which it has in lower case."""
    if not isinstance(value, str) or value not in known:
        hint = (our_ways or {}).get(str(value).lower()) or choices(str(value), known)
        raise FormulaError(f"`{option}` cannot be {value!r}. {hint}")
