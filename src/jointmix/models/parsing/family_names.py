"""A family as users write it: by our name or R's, perhaps with its link in brackets."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from jointmix.errors import FormulaError, check_choice
from jointmix.likelihood.families import FAMILIES, NAMES, find_family
from jointmix.likelihood.families.family import Family
from jointmix.likelihood.families.own import OwnFamily

_CALL = re.compile(
    r"""(?:\w+::)?(?P<name>[\w.]+)
    (?:\(\s*(?:(?:link\s*=\s*)?(?P<quote>['"]?)(?P<link>[a-z]+)(?P=quote))?\s*\))?""",
    re.VERBOSE,
)
_ALIASES = {alias: family.name for family in FAMILIES for alias in family.aliases}
_OUR_WAYS = {
    "logistic": "For a logistic regression, write family='binomial'.",
    "logit": "Write family='binomial'.",
    "probit": "Write family='binomial', link='probit'.",
    "zip": "Write family='poisson', zero_inflation='~ 1'.",
    "zinb": "Write family='negative_binomial', zero_inflation='~ 1'.",
    **{
        f"{prefix}{theirs}": f"With a model for the zeros, write family={ours!r}, hurdle='~ 1'."
        for prefix in ("truncated_", "hurdle.")
        for theirs, ours in (
            ("poisson", "poisson"),
            ("nbinom2", "negative_binomial"),
            ("nbinom1", "negative_binomial_1"),
        )
    },
    "zigamma": "Write family='gamma', hurdle='~ 1'.",
    "censored.normal": "Write `censored(y, lower=, upper=)` on the left of the formula.",
    "quasipoisson": "It has no likelihood.",
    "quasibinomial": "It has no likelihood.",
}


def read_family(written: str | OwnFamily, link: str | None = None) -> Family:
    if isinstance(written, OwnFamily):
        if link is not None:
            raise FormulaError(
                f"The link of the family {written.name} is in its log density, so drop `link`."
            )
        return written.family
    if inspect.isfunction(written):
        raise FormulaError(
            "`family` cannot be a bare function. If it is a log density, pass "
            "`jointmix.Family('name', log_density)`."
        )
    call = _CALL.fullmatch(written.strip()) if isinstance(written, str) else None
    if call is None:
        return find_family(written, link)
    if call["link"] and link not in (None, call["link"]):
        raise FormulaError(f"The family {written} has a link of its own, so drop link={link!r}.")
    link = call["link"] or link
    if call["name"] == "Gamma":
        # R's spelling has R's default.
        link = link or "inverse"
    name = call["name"].lower()
    name = _ALIASES.get(name, name)
    check_choice("family", name if name in NAMES else call["name"], NAMES, _OUR_WAYS)
    return find_family(name, link)


def family_names(written: Any) -> Any:
    """The argument `family`, as it can be saved and shown."""
    if isinstance(written, Mapping):
        return {marker: family_names(one) for marker, one in written.items()}
    return written.name if isinstance(written, OwnFamily) else written
