"""Any value that a table or a fit can hold, in JSON's own types and back.

A value that JSON lacks is written as `{"$": its kind, "value": ...}`. A missing value is null.
"""

import datetime
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd

from jointmix.data.columns import CodedLabel

_TAG = "$"
_NATIVE = (bool, int, str, type(None))


class _Kind(NamedTuple):
    of: type
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


# A subclass comes before its base.
_KINDS = {
    "float": _Kind(float, str, float),
    "tuple": _Kind(tuple, list, tuple),
    "frozenset": _Kind(frozenset, list, frozenset),
    "mapping": _Kind(Mapping, lambda fields: list(map(list, fields.items())), dict),
    "label": _Kind(CodedLabel, lambda label: [str(label), label.code], lambda parts: CodedLabel(*parts)),
    "decimal": _Kind(Decimal, str, Decimal),
    "fraction": _Kind(Fraction, lambda share: list(share.as_integer_ratio()), lambda ints: Fraction(*ints)),
    "bytes": _Kind(bytes, bytes.hex, bytes.fromhex),
    "uuid": _Kind(UUID, str, UUID),
    "timestamp": _Kind(
        pd.Timestamp,
        lambda moment: [moment.isoformat(), moment.unit],
        lambda parts: pd.Timestamp(parts[0]).as_unit(parts[1]),
    ),
    "datetime": _Kind(datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": _Kind(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": _Kind(datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "duration": _Kind(
        pd.Timedelta,
        lambda length: [length.to_timedelta64().astype(np.int64), length.unit],
        lambda parts: pd.Timedelta(np.timedelta64(*parts)),
    ),
    "timedelta": _Kind(
        datetime.timedelta,
        lambda length: [length.days, length.seconds, length.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "period": _Kind(
        pd.Period,
        lambda period: [period.ordinal, period.freqstr],
        lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
    ),
    "interval": _Kind(
        pd.Interval, lambda span: [span.left, span.right, span.closed], lambda parts: pd.Interval(*parts)
    ),
}


def to_json(value: Any) -> Any:
    """A value of any other class is kept as its text."""
    if type(value) in _NATIVE:
        return value
    if isinstance(value, np.datetime64 | np.timedelta64):
        return to_json(pd.Timestamp(value) if isinstance(value, np.datetime64) else pd.Timedelta(value))
    if isinstance(value, np.floating):
        return to_json(float(value))
    if isinstance(value, np.generic):
        return to_json(value.item())
    if isinstance(value, float) and not math.isinf(value):
        return None if math.isnan(value) else value
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, Mapping) and _TAG not in value and all(type(key) is str for key in value):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, list | range | np.ndarray | pd.Series | pd.Index):
        return [to_json(item) for item in value]
    for name, kind in _KINDS.items():
        if isinstance(value, kind.of):
            return {_TAG: name, "value": to_json(kind.write(value))}
    return int(value) if isinstance(value, int) else str(value)


def from_json(fields: dict[str, Any]) -> Any:
    """The `object_hook` that undoes `to_json`."""
    return _KINDS[fields[_TAG]].read(fields["value"]) if _TAG in fields else fields
