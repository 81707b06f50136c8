"""The distributions of a response. A family serves a GLMM and a joint model's marker alike."""

from jointmix.errors import FormulaError, check_choice
from jointmix.likelihood.families import beta, binomial, counts, gamma, gaussian, ordinal, student
from jointmix.likelihood.families.family import Family

#: The first entry of each name has its default link.
FAMILIES = (
    gaussian.GAUSSIAN,
    binomial.LOGIT,
    binomial.PROBIT,
    binomial.CLOGLOG,
    counts.POISSON,
    counts.INFLATED_POISSON,
    counts.NEGATIVE_BINOMIAL,
    counts.INFLATED_NEGATIVE_BINOMIAL,
    gamma.GAMMA,
    beta.BETA,
    ordinal.ORDINAL,
    student.STUDENT_T,
)


def find_family(name: str, link: str | None = None, zero_inflated: bool = False) -> Family:
    check_choice("family", name, list(dict.fromkeys(family.name for family in FAMILIES)))
    named = [family for family in FAMILIES if family.name == name and family.zero_inflated == zero_inflated]
    if not named:
        raise FormulaError(f"`zero_inflation` needs a poisson or negative_binomial family, not {name}.")
    by_link = {family.link: family for family in named}
    if link is not None:
        check_choice("link", link, by_link)
    return by_link[link or named[0].link]
