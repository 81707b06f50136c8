"""The distributions of a response. A family serves a GLMM and a joint model's marker alike."""

from jointmix.errors import check_choice
from jointmix.likelihood.families import (
    beta,
    beta_binomial,
    binomial,
    counts,
    gamma,
    gaussian,
    ordinal,
    student,
    tweedie,
)
from jointmix.likelihood.families.family import Family

#: The first entry of each name has its default link.
FAMILIES = (
    gaussian.GAUSSIAN,
    *binomial.BINOMIALS,
    counts.POISSON,
    counts.NEGATIVE_BINOMIAL,
    counts.NEGATIVE_BINOMIAL_1,
    *beta_binomial.BETA_BINOMIALS,
    gamma.GAMMA,
    gamma.INVERSE_GAMMA,
    gaussian.LOGNORMAL,
    tweedie.TWEEDIE,
    beta.BETA,
    *ordinal.ORDINALS,
    student.STUDENT_T,
)
NAMES = list(dict.fromkeys(family.name for family in FAMILIES))


def find_family(name: str, link: str | None = None) -> Family:
    check_choice("family", name, NAMES)
    by_link = {family.link: family for family in FAMILIES if family.name == name}
    if link is None:
        return next(iter(by_link.values()))
    check_choice("link", link, by_link)
    return by_link[link]
