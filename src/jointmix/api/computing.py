"""How tables of curves and means are computed."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from jointmix.estimation.pool import serial_blas


@contextmanager
def computing() -> Iterator[None]:
    """A value that is missing, or outside a scale's range, is named by the tables' own messages."""
    with serial_blas(), np.errstate(all="ignore"):
        yield
