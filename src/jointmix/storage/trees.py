"""Parsed formulas in JSON's own types, and back. Their text is kept only to be shown.

A plain column is its name. Any other expression is an object, without the fields that it does not use.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

from jointmix.formula.expression import Expression
from jointmix.formula.functions import LEARNED, PLAIN
from jointmix.formula.parse import Formula, Product, RandomTerm

Kind = TypeVar("Kind")

_BINARY = ("+", "-", "*", "/", "**", "%", "//", "and", "or", "<", "<=", ">", ">=", "==", "!=", "in", "not in")
#: For all that is not a function.
_N_ARGUMENTS = {"column": 0, "constant": 0, "negative": 1, "not": 1} | dict.fromkeys(_BINARY, 2)
_UNUSED: dict[str, Any] = {
    "arguments": [],
    "keywords": {},
    "value": None,
    "carried": False,
    "as_saved": False,
}
_CONSTANTS = (float, str, bool, type(None))


def typed(value: Any, kind: type[Kind]) -> Kind:
    if not isinstance(value, kind):
        raise TypeError(f"it has {value!r:.60} in place of a {kind.__name__}")
    return value


def _column(name: str) -> Expression:
    return Expression(name, "column", value=name)


def tree_of(expression: Expression) -> Any:
    if expression == _column(expression.label):
        return expression.label
    fields = {
        "arguments": trees_of(expression.arguments),
        "keywords": {name: tree_of(value) for name, value in expression.keywords},
        "value": expression.value,
        "carried": expression.carried,
        "as_saved": expression.as_saved,
    }
    used = {name: value for name, value in fields.items() if value != _UNUSED[name]}
    return {"label": expression.label, "operation": expression.operation, **used}


def expression_from(tree: Any) -> Expression:
    if isinstance(tree, str):
        return _column(tree)
    fields = _UNUSED | typed(tree, dict)
    if fields.keys() != {"label", "operation", *_UNUSED}:
        raise ValueError(f"an expression has the fields {', '.join(tree)}")
    if not isinstance(fields["value"], str if fields["operation"] == "column" else _CONSTANTS):
        raise TypeError(f"`{fields['label']}` has the value {fields['value']!r:.60}")
    return Expression(
        typed(fields["label"], str),
        typed(fields["operation"], str),
        expressions_from(fields["arguments"]),
        tuple((name, expression_from(value)) for name, value in typed(fields["keywords"], dict).items()),
        fields["value"],
        typed(fields["carried"], bool),
        typed(fields["as_saved"], bool),
    )


def check_computable(expression: Expression) -> None:
    """Only that it has a meaning. Whether a new formula may say the same is no concern of a saved one."""
    for part in expression.walk():
        name = part.operation
        if name in _N_ARGUMENTS:
            fits = len(part.arguments) == _N_ARGUMENTS[name] and not part.keywords
        elif name in PLAIN or name in LEARNED:
            fits = bool(part.arguments or part.keywords)
        elif name == "c":
            fits = True
        else:
            raise ValueError(f"`{expression.label}` has the unknown operation `{name}`")
        if not fits:
            raise ValueError(f"in `{expression.label}`, `{name}` has the wrong number of arguments")


def trees_of(expressions: Iterable[Expression]) -> list[Any]:
    return [tree_of(one) for one in expressions]


def expressions_from(trees: Any) -> tuple[Expression, ...]:
    return tuple(expression_from(tree) for tree in typed(trees, list))


def terms_record(terms: Iterable[Product]) -> list[list[Any]]:
    """Each term lists its factors, so the intercept is an empty list."""
    return [trees_of(term) for term in terms]


def terms_from(record: Any) -> tuple[Product, ...]:
    return tuple(expressions_from(term) for term in typed(record, list))


def formula_record(formula: Formula) -> dict[str, Any]:
    return {
        "text": formula.text,
        "response": formula.response and tree_of(formula.response),
        "terms": terms_record(formula.terms),
        "random": [
            {"terms": terms_record(term.terms), "group": list(term.group), "correlated": term.correlated}
            for term in formula.random
        ],
        "offsets": trees_of(formula.offsets),
        "removed": terms_record(formula.removed),
    }


def _random_term_from(record: Any) -> RandomTerm:
    group = tuple(typed(column, str) for column in typed(record["group"], list))
    return RandomTerm(terms_from(record["terms"]), group, typed(record["correlated"], bool))


def formula_from(record: Any) -> Formula:
    return Formula(
        typed(record["text"], str),
        None if record["response"] is None else expression_from(record["response"]),
        terms_from(record["terms"]),
        tuple(_random_term_from(term) for term in typed(record["random"], list)),
        expressions_from(record["offsets"]),
        terms_from(record["removed"]),
    )
