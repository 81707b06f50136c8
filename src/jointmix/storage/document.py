"""The file around a saved fit: its format, version and checksum."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jointmix.errors import DataError
from jointmix.inference.estimates import Reported
from jointmix.inference.training import Training
from jointmix.likelihood.families.family import Family
from jointmix.models.estimates import Estimates
from jointmix.storage import format1, format2
from jointmix.storage.families import FamilyError
from jointmix.storage.fits import estimates_from, fit_record, training_from
from jointmix.storage.values import from_json, to_json

FORMAT = "jointmix-fit"
VERSION = 5


def checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def fit_document(
    estimates: Estimates, reported: Reported, fingerprint: str, subjects: Training | None
) -> str:
    """The text of the file."""
    content = to_json(fit_record(estimates, reported, fingerprint, subjects))
    document = {"format": FORMAT, "version": VERSION, "sha256": checksum(content), "fit": content}
    return json.dumps(document, allow_nan=False)


def _content(raw: bytes, version: int) -> Any:
    """The fit of a file, taken through each later format. Formats 4 and 5 only add to format 3."""
    content = format1.migrate(raw) if version == 1 else json.loads(raw, object_hook=from_json)["fit"]
    return format2.migrate(content) if version <= 2 else content


def load_fit(
    path: str | os.PathLike[str], own: Mapping[str, Family]
) -> tuple[Estimates, Training | None, str]:
    """The estimates, the data if they were saved, and their fingerprint. `own` has the user's families."""
    raw = Path(path).read_bytes()
    try:
        document = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{path} is damaged, or is not a saved jointmix fit: it is not JSON ({error})."
        ) from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{path} is not a saved jointmix fit.")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise DataError(
            f"{path} has format version {version}, from a newer jointmix; this one reads up to {VERSION}. "
            "Upgrade jointmix."
        )
    try:
        if version not in range(1, VERSION + 1) or document["sha256"] != checksum(document["fit"]):
            raise ValueError("it has changed since it was saved")
        content = _content(raw, document["version"])
        estimates = estimates_from(content, own)
        return (
            estimates,
            content["subjects"] and training_from(estimates, content["subjects"]),
            str(content["fingerprint"]),
        )
    except FamilyError as error:
        raise DataError(f"{path} {error}") from error
    except KeyError as error:
        raise DataError(f"{path} is damaged: {error} is missing or unknown.") from error
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise DataError(f"{path} is damaged: {error}.") from error
