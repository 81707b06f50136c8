"""R's names for functions and their arguments, and what to write for those that have no meaning here."""

from jointmix.errors import FormulaError

ALIASES = {
    "factor": "C",
    "as.factor": "C",
    "ordered": "C",
    "as.ordered": "C",
    "relevel": "C",
    "as.double": "as.numeric",
    "logb": "log",
    "pmax": "maximum",
    "pmin": "minimum",
    "ifelse": "where",
    "ceiling": "ceil",
    "qlogis": "logit",
    "plogis": "expit",
}
#: Their second argument is the levels, where that of `C` and `relevel` is the reference.
LEVELS_SECOND = ("factor", "ordered")

_KEYWORDS = {
    "Boundary.knots": "bounds",
    "base_level": "ref",
    "reference": "ref",
    "levelsToKeep": "keep",
    "from": "first",
    "to": "last",
}
#: R's arguments, each of which may be cut short while it stays unlike the others.
R_ARGUMENTS = {
    "ns": ("x", "df", "knots", "intercept", "Boundary.knots"),
    "bs": ("x", "df", "knots", "degree", "intercept", "Boundary.knots"),
    "poly": ("x", "degree", "raw"),
    "scale": ("x", "center", "scale"),
    "C": ("x", "levels", "labels", "ordered", "ref"),
    "dummy": ("f", "levelsToKeep"),
    "log": ("x", "base"),
    "round": ("x", "digits"),
    "where": ("test", "yes", "no"),
}

_SPLINE = "It is not offered. The splines here are unpenalised: `ns({x}, 4)` and `bs({x}, 5)`."
_SUMMARY = "It would change with the rows at hand, so write the number. To centre, write `center({x})`."
_RESIDUALS = 'For correlated residuals, pass them as an argument, as in residual="ar1(visit | id)".'
#: `x` stands for the call's first argument.
OUR_WAYS = {
    "censored": "It goes around the whole left side, as in `censored(log(y), lower=log(50))`.",
    **dict.fromkeys(("s", "te", "ps", "pspline", "cr"), _SPLINE),
    **dict.fromkeys(("mean", "median", "sd", "var", "quantile"), _SUMMARY),
    **dict.fromkeys(("ar1", "cs", "toep", "ou"), _RESIDUALS),
    "rcs": "A restricted cubic spline is `ns({x}, 3)`, which counts columns, one fewer than all the knots.",
    "max": "For the larger of two values in each row, use `pmax`.",
    "min": "For the smaller of two values in each row, use `pmin`.",
    "ln": "Write `log({x})`.",
    "as.integer": "For true and false, write `as.numeric({x})`. Make any other such column in the table.",
    "as.character": "Write `factor({x})`.",
    "as.logical": "Write `I({x} != 0)`.",
    "interaction": "Join the columns with `:`.",
    "is.na": "Rows with a missing value are left out, so make this column in the table.",
    "cut": "Make the categories in the table, as with `pandas.cut`.",
    "lag": "Make the lagged column in the table. For a marker in the hazard, `value` takes `lag=`.",
    "tt": "For an effect that changes with time, multiply `{x}` by a term in the time column, with `:`.",
    "frailty": "In an event formula, a normal frailty is `(1 | {x})`.",
    **dict.fromkeys(
        ("strata", "value", "slope", "area", "average", "change", "deviation", "ranef"),
        "It is a term of an event formula.",
    ),
    "Surv": "It is the left side of the event formula in `joint`.",
    "offset": "It must be a term of its own, on the right side.",
    "cluster": "It must be a term of its own that names one column.",
}


def our_keyword(function: str, keyword: str) -> str:
    """Our name for an argument that may have R's name, whole or cut short."""
    known = R_ARGUMENTS.get(function, ())
    meant = [keyword] if keyword in known else [name for name in known if name.startswith(keyword)]
    if len(meant) > 1:
        choices = " or ".join(f"`{name}=`" for name in meant)
        raise FormulaError(f"In `{function}`, `{keyword}=` could be {choices}. Write it in full.")
    whole = meant[0] if meant else keyword
    return _KEYWORDS.get(whole, whole)
