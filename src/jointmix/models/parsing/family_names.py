"""A family as users write it: by our name or R's, perhaps with its link in brackets."""

import re

from jointmix.errors import FormulaError, check_choice
from jointmix.likelihood.families import FAMILIES, find_family
from jointmix.likelihood.families.family import Family

_CALL = re.compile(
    r"""(?:\w+::)?(?P<name>[\w.]+)
    (?:\(\s*(?:(?:link\s*=\s*)?(?P<quote>['"]?)(?P<link>[a-z]+)(?P=quote))?\s*\))?""",
    re.VERBOSE,
)
_NAMES = list(dict.fromkeys(family.name for family in FAMILIES))
_ALIASES = {alias: family.name for family in FAMILIES for alias in family.aliases}
_OUR_WAYS = {
    "logistic": "For a logistic regression, write family='binomial'.",
    "logit": "Write family='binomial'.",
    "probit": "Write family='binomial', link='probit'.",
    "lognormal": "Put the response inside `log()`, with family='gaussian'.",
    "zip": "In `glmm`, write family='poisson', zero_inflation='~ 1'.",
    "zinb": "In `glmm`, write family='negative_binomial', zero_inflation='~ 1'.",
    "nbinom1": "The negative binomial whose variance is a multiple of its mean is not offered.",
    "quasipoisson": "It has no likelihood.",
    "quasibinomial": "It has no likelihood.",
}


def read_family(written: str, link: str | None = None, zero_inflated: bool = False) -> Family:
    call = _CALL.fullmatch(written.strip()) if isinstance(written, str) else None
    if call is None:
        return find_family(written, link, zero_inflated)
    if call["link"] and link not in (None, call["link"]):
        raise FormulaError(f"The family {written} has a link of its own, so drop link={link!r}.")
    link = call["link"] or link
    if call["name"] == "Gamma" and link is None:
        raise FormulaError(
            "R's `Gamma` has the inverse link unless another is stated, and that link is not offered. "
            "If you mean the log link, write family='gamma'."
        )
    name = call["name"].lower()
    name = _ALIASES.get(name, name)
    check_choice("family", name if name in _NAMES else call["name"], _NAMES, _OUR_WAYS)
    return find_family(name, link, zero_inflated)
