"""The migration from format 1: the same fit, stated so that today's rules read it as it was fitted."""

import json
from typing import Any

from jointmix.data.columns import CodedLabel
from jointmix.storage.format1.cells import read_table, with_decimals, with_tuple_levels
from jointmix.storage.format1.formulas import restated
from jointmix.storage.format1.subjects import as_fitted
from jointmix.storage.format2 import spec_from
from jointmix.storage.tables import table_record
from jointmix.storage.values import from_json, to_json


def _value_label(fields: dict[str, Any]) -> Any:
    """Two columns or markers may have these names too, but never hold a text and a number."""
    if fields.keys() != {"label", "code"}:
        return fields
    if isinstance(fields["label"], str) and isinstance(fields["code"], int | float):
        return CodedLabel(fields["label"], fields["code"])
    return fields


def _tables(content: dict[str, Any]) -> dict[str, Any]:
    spec = spec_from(content)
    frames = {
        name: with_decimals(read_table(record), spec, content["frozen"])
        for name, record in content["subjects"]["tables"].items()
    }
    if spec.causes:
        frames = as_fitted(spec, frames)
    return {name: table_record(dict(frame.items())) for name, frame in frames.items()}


def migrate(raw: bytes) -> dict[str, Any]:
    """From the text of a format-1 file to the fit that its format-2 file would hold."""
    content = json.loads(raw, object_hook=_value_label)["fit"]
    content["arguments"] = restated(content["kind"], content["arguments"])
    # Whole-number weights needed no type.
    content["arguments"]["weight_type"] = content["counts"]["weight_type"]
    # Its p-values and intervals were normal.
    content["arguments"]["df"] = "normal"
    content |= {"other_maxima": [], "cov_changes": [], "ml_llf": None}
    content["frozen"] = with_tuple_levels(content["frozen"])
    for hazard in content["frozen"].get("hazards", []):
        # Every term in time had its own columns.
        hazard["in_baseline"] = hazard["beyond_baseline"] = []
    if content["subjects"]:
        content["subjects"]["tables"] = _tables(content)
    return dict(json.loads(json.dumps(to_json(content)), object_hook=from_json))
