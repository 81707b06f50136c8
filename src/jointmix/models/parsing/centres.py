"""Which grouping factor of a model with events is the subject, and which lies above it."""

from collections.abc import Callable
from dataclasses import replace

from jointmix.errors import FormulaError, first_few, spelled
from jointmix.models.spec import Spec

#: From a column's name to how many values it has, and in how many rows.
Counter = Callable[[str], tuple[int, int]]


def _check_groupings(spec: Spec) -> None:
    for name, columns in spec.groupings.items():
        if len(columns) > 1:
            terms = " + ".join(f"(1 | {spelled(column)})" for column in columns)
            raise FormulaError(
                f"In a model with events a grouping factor is one column, not `{name}`. Give each subject an "
                f"id that no other has, and write `{terms}`."
            )
    if len(names := {*spec.groupings, *filter(None, [spec.subject])}) > 2:
        raise FormulaError(
            "Random terms of a model with events are grouped by the subject id and at most one level above "
            f"it, but the model uses {first_few(sorted(names))}."
        )


def _decided(spec: Spec, count: Counter) -> Spec:
    names = list(spec.groupings)
    if spec.subject:
        return replace(spec, centre=next((name for name in names if name != spec.subject), None))
    if len(names) == 2:
        subject = max(names, key=lambda name: count(name)[0])
        return replace(spec, subject=subject, centre=names[1 - names.index(subject)])
    if names and not spec.submodels and spec.causes[0].survival.entry is None:
        # These are no start/stop rows, so several with one label are several subjects.
        n_values, n_rows = count(names[0])
        return replace(spec, centre=names[0] if n_values < n_rows else None)
    return spec


def _check_centre(spec: Spec) -> None:
    refused = {"`weights`": spec.weights, "`cluster`": spec.cluster, "A two-stage fit": spec.two_stage}
    for what, given in refused.items():
        if given:
            raise FormulaError(
                f"{what} cannot be used with random effects of `{spec.centre}`, a level above the subject."
            )
    for marker in spec.submodels:
        if marker.residual and marker.residual.factor != spec.id:
            raise FormulaError(f"The residuals of `{marker.name}` can be correlated only within `{spec.id}`.")


def with_centre(spec: Spec, count: Counter) -> Spec:
    _check_groupings(spec)
    spec = _decided(spec, count)
    if spec.centre:
        _check_centre(spec)
    if spec.has_history and spec.numbers_rows:
        raise FormulaError("`recurrent` and `state` need `id`, to tell whose history each row is a part of.")
    for cause in spec.causes:
        own = [term for term in cause.formula.random if term.group == (spec.id,)]
        if len(own) > 1 or any(term.terms != ((),) for term in own):
            raise FormulaError(
                f"In `{cause.formula.text}`, the only random term that an event can have for a subject is a "
                f"frailty, as `(1 | {spelled(spec.id)})`. For a marker's random effects, write `ranef` of "
                "its name."
            )
    return spec
