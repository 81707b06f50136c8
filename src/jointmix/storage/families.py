"""A family as it is saved. One of the user's own is only named, since a file holds no code."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jointmix.likelihood.families import find_family
from jointmix.likelihood.families.family import HURDLE, INFLATED, Family
from jointmix.likelihood.families.zeros import with_zeros

_FLAGS = {"zero_inflated": INFLATED, "hurdle": HURDLE}


class FamilyError(Exception):
    """The file is sound, but the family that it names was not given."""


def family_record(family: Family) -> dict[str, Any]:
    record = {"name": family.name, "link": family.link} | {
        key: family.zeros == kind for key, kind in _FLAGS.items()
    }
    return record | ({"signature": list(family.signature)} if family.signature else {})


def _own_family(name: str, signature: list[float], own: Mapping[str, Family]) -> Family:
    if name not in own:
        raise FamilyError(
            f"was fitted with a family of the user's own, `{name}`, and a saved model holds no code. Open it "
            "in Python with `jointmix.load(path, family=...)`, passing the `Family` of that name."
        )
    given = own[name].signature
    if len(given) != len(signature) or not np.allclose(given, signature, rtol=1e-8, atol=1e-10):
        raise FamilyError(f"was fitted with another log density than the family `{name}` that was given has.")
    return own[name]


def family_from(record: Mapping[str, Any], own: Mapping[str, Family]) -> Family:
    if "signature" in record:
        family = _own_family(record["name"], record["signature"], own)
    else:
        family = find_family(record["name"], record["link"])
    return next((with_zeros(family, kind) for key, kind in _FLAGS.items() if record.get(key)), family)
