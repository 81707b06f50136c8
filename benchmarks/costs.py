"""The time and the memory of one call. Linux only."""

import ctypes
import gc
import re
import time
from pathlib import Path
from typing import NamedTuple

# Less than this is lost among the allocator's own pages.
_LEAST_MEGABYTES = 10.0


class Cost(NamedTuple):
    seconds: float
    #: At the peak, beyond what the process held before.
    megabytes: float


def _megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def measured(call, *arguments):
    """Its result and its cost."""
    # Memory that was freed but kept would be used again unseen.
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    # This resets the high-water mark of the process's memory.
    Path("/proc/self/clear_refs").write_text("5")
    before, began = _megabytes("VmRSS"), time.perf_counter()
    result = call(*arguments)
    return result, Cost(time.perf_counter() - began, _megabytes("VmHWM") - before)


def shown(number):
    """To two significant digits."""
    return f"{float(f'{number:.2g}'):,g}"


def growth(small, large):
    memory = max(large.megabytes, _LEAST_MEGABYTES) / max(small.megabytes, _LEAST_MEGABYTES)
    return f"{large.seconds / small.seconds:.1f}, {memory:.1f}"
