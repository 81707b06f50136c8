"""Tests of undefined values, such as `log(x) > 1` for a negative x. As in R, they are undefined too."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

#: Membership is not here: an undefined value is in no list.
TESTS = ("==", "!=", "<", "<=", ">", ">=", "and", "or", "not", "where")


def with_undefined(name: str, arguments: Sequence[Any], result: Any) -> Any:
    """The result of a test, with NaN wherever it depends on an undefined argument."""
    tested = arguments[:1] if name == "where" else arguments
    numbers = [value for value in tested if isinstance(value, np.ndarray | float)]
    undefined: Any = reduce(or_, map(np.isnan, numbers), np.False_)
    if not undefined.any():
        return result
    if name == "and":
        undefined = undefined & result
    if name == "or":
        undefined = undefined & ~np.logical_or(*(np.abs(value) > 0 for value in tested))
    return np.where(undefined, np.nan, result)
