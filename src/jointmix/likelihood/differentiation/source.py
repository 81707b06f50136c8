"""The text of a row kernel that computes some graphs on lanes.

It is made of this module's templates, numbered names and numbers alone.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jointmix.likelihood.differentiation.graph import Node, variable, walk

RESPONSE, SIZE = "response", "size"
_OVER_NODES = "for node in range(0, count, WIDTH):"
_TEMPLATES = {
    "add": "{} + {}",
    "multiply": "{} * {}",
    "negative": "-{}",
    "reciprocal": "1.0 / {}",
    "log": "checked_log({})",
    "log1p": "checked_log1p({})",
    "held": "{}",
    "if_less": "if_less({}, {}, {}, {})",
    **{name: f"{name}({{}})" for name in ("sqrt", "exp", "expm1", "rint")},
}
#: Functions that give several values: the call, and the operation's place among them.
_SEVERAL = {
    "expit": ("logistic", 0),
    "softplus": ("logistic", 2),
    "log_ndtr": ("normal_log_cdf", 0),
    "mills": ("normal_log_cdf", 1),
    "gammaln": ("gamma_functions", 0),
    "digamma": ("gamma_functions", 1),
    "trigamma": ("gamma_functions", 2),
}


def predictor_name(place: int) -> str:
    return f"predictor_{place}"


class Writer:
    def __init__(self) -> None:
        self._lines = ["def row_kernel(response, size, cells, stride, count):"]
        self._depth = 1
        #: The names of the nodes, and of the calls, that are in scope.
        self._names: dict[Node | str, str] = {}

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def _line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def _assigned(self, code: str) -> str:
        name = f"v{len(self._lines)}"
        self._line(f"{name} = {code}")
        return name

    @contextmanager
    def block(self, heading: str) -> Iterator[None]:
        self._line(heading)
        outside = dict(self._names)
        self._depth += 1
        yield
        self._depth -= 1
        self._names = outside

    def _one_of_several(self, node: Node) -> str:
        function, place = _SEVERAL[node.operation]
        (argument,) = node.arguments
        if function == "logistic" and argument.operation == "negative":
            # One call serves x and -x.
            argument = argument.arguments[0]
            place += 1
        call = f"{function}({self.name(argument)})"
        if call not in self._names:
            self._names[call] = self._assigned(call)
        return f"{self._names[call]}[{place}]"

    def _code(self, node: Node) -> str:
        if node.operation == "variable":
            if node.value in (RESPONSE, SIZE):
                return f"spread({node.value})"
            place = int(node.value.rpartition("_")[2])
            return f"load(cells, {place} * stride, {0 if place else 'node'})"
        if node.operation in _SEVERAL:
            return self._one_of_several(node)
        return _TEMPLATES[node.operation].format(*map(self.name, node.arguments))

    def name(self, node: Node) -> str:
        """It writes whatever is not yet computed."""
        if node.operation == "constant":
            return f"({node.value!r})"
        if node not in self._names:
            self._names[node] = self._assigned(self._code(node))
        return self._names[node]

    def _add_up(self, totals: Sequence[Node]) -> None:
        """In one loop, since the terms of a total and of its derivatives share most of their work."""
        _, index, count = totals[0].arguments
        terms = [one.arguments[0] for one in totals]
        for node in walk(terms):
            if index.value not in node.variables:
                self.name(node)
        sums = [self._assigned("spread(0.0)") for _ in totals]
        with self.block(f"for index in range(int(largest(spread({self.name(count)})))):"):
            self._names[index] = self._assigned("spread(index)")
            for name, term in zip(sums, terms, strict=True):
                self._line(f"{name} += {self.name(term)}")
        self._names |= zip(totals, sums, strict=True)

    def _compute(self, nodes: Sequence[Node]) -> None:
        missing = [node for node in nodes if node not in self._names]
        totals = [node for node in missing if node.operation == "total"]
        for count in dict.fromkeys(one.arguments[2] for one in totals):
            self._add_up([one for one in totals if one.arguments[2] is count])
        for node in missing:
            self.name(node)

    def write_channels(self, channels: Sequence[Node]) -> None:
        """Whatever does not depend on the main predictor is computed before the loop over nodes."""
        main = predictor_name(0)
        nodes = [node for node in walk(channels) if "index" not in node.variables]
        self._compute([node for node in nodes if main not in node.variables])
        # A processor overlaps the turns of two short loops better than those of one long one.
        halved = any(one.operation == "softplus" and one.arguments[0] is variable(main) for one in nodes)
        if halved:
            with self.block(_OVER_NODES):
                self._line(f"store(cells, stride, node, decay({self.name(variable(main))}))")
        with self.block(_OVER_NODES):
            if halved:
                x = self.name(variable(main))
                self._names[f"logistic({x})"] = self._assigned(
                    f"logistic_after({x}, load(cells, stride, node))"
                )
            self._compute(nodes)
            for place, channel in enumerate(channels):
                self._line(f"store(cells, {place} * stride, node, {self.name(channel)})")
