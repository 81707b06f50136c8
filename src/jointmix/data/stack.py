"""Several tables, read as one that has the rows of each in turn."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointmix.arrays import Array
from jointmix.data.columns import Column, Labels, as_labels, comparable, concatenate, decoded, is_missing
from jointmix.data.table import Table, Tally, having
from jointmix.errors import DataError


class Member(NamedTuple):
    """A user's table, and where its rows are among those that it is read with."""

    table: Table
    rows: slice


def member_name(name: str, key: str) -> str:
    return f"{name}['{key}']"


def _spelt_alike(name: str, levels: Mapping[Table, list[Any]]) -> dict[Table, list[Any]]:
    """Whole numbers match text that is spelt alike. They stay numbers unless some text is no such number."""
    texts = {one: table for table, own in levels.items() for one in own if isinstance(one, str)}
    numbers = {str(one): table for table, own in levels.items() for one in own if not isinstance(one, str)}
    if not (texts and numbers):
        return dict(levels)
    if all(re.fullmatch(r"0|-?[1-9][0-9]*", text) for text in texts):
        return {
            table: [int(one) if isinstance(one, str) else one for one in own] for table, own in levels.items()
        }
    unmatched = numbers.keys() - texts.keys()
    plain = {text: re.sub(r"^0+(?=\d)|\.0*$", "", text.strip()) for text in texts}
    doubtful = [(text, number) for text, number in plain.items() if number in unmatched]
    if doubtful or len(unmatched) == len(numbers):
        text, number = doubtful[0] if doubtful else (next(iter(texts)), next(iter(numbers)))
        raise DataError(
            f"`{name}` is text in `{texts[text].name}` (such as {text!r}) and a number in "
            f"`{numbers[number].name}` (such as {number}). Give both the same type and spelling."
        )
    return {table: list(map(str, own)) for table, own in levels.items()}


def _typed_alike(name: str, columns: Mapping[Table, Column]) -> Mapping[Table, Column]:
    """All numbers, or all labels with the same levels."""
    if not all(isinstance(column, Labels) for column in columns.values()):
        columns = {table: decoded(column) for table, column in columns.items()}
    labels = {table: column for table, column in columns.items() if isinstance(column, Labels)}
    if not labels:
        return columns
    if numeric := [table for table in columns if table not in labels]:
        text = next(iter(labels))
        text.check_not_numbers(name)
        raise DataError(
            f"`{name}` holds numbers in `{numeric[0].name}` and labels in `{text.name}`. "
            "Code it alike, or keep it in one table."
        )
    # An order that one table states holds for all.
    ranked = sorted(labels.values(), key=lambda one: ("ordered", "own", "sorted").index(one.order))
    common = as_labels(concatenate([one[:0] for one in ranked]))
    return {table: replace(common, codes=one.codes_in(common.levels)) for table, one in labels.items()}


class Stack(Table):
    """A column is blank in the rows of a table that lacks it."""

    def __init__(self, tables: Mapping[str, Table], name: str) -> None:
        first, *others = (table.row_names for table in tables.values())
        super().__init__(pd.DataFrame(index=first.append(others)), name)
        self._tables = list(tables.values())
        self.names = list(dict.fromkeys(column for table in self._tables for column in table.names))
        ends = np.cumsum([table.n_rows for table in self._tables]).tolist()
        self.members = {
            key: Member(table, slice(end - table.n_rows, end))
            for (key, table), end in zip(tables.items(), ends, strict=True)
        }

    def rows(self, which: Array) -> str:
        picked = np.zeros(self.n_rows, dtype=bool)
        picked[which] = True
        return " and ".join(
            table.rows(picked[rows]) for table, rows in self.members.values() if picked[rows].any()
        )

    def _joined(self, parts: Mapping[Table, Array], blank: float) -> Array:
        return np.concatenate(
            [parts[table] if table in parts else np.full(table.n_rows, blank) for table in self._tables]
        )

    def keys(self, name: str) -> Labels:
        own = {table: table.keys(name) for table in self._tables if name in table}
        levels = _spelt_alike(name, {table: keys.levels.tolist() for table, keys in own.items()})
        everyone = Labels.of(pd.Index([one for part in levels.values() for one in part]).to_numpy())
        places = np.split(everyone.codes, np.cumsum([len(part) for part in levels.values()])[:-1])
        codes = {
            table: np.append(place, -1)[keys.codes]
            for (table, keys), place in zip(own.items(), places, strict=True)
        }
        return Labels(self._joined(codes, -1), everyone.levels)

    def column(self, name: str) -> Column:
        if name not in self._columns:
            own = {table: table.column(name) for table in having(name, self._tables)}
            if any(name in table.logical for table in own):
                self.logical |= {name}
            # A blank column has no type to disagree about.
            parts = _typed_alike(
                name, {table: one for table, one in own.items() if not is_missing(one).all()}
            )
            first = next(iter(parts.values()), None)
            values = {table: comparable(column) for table, column in parts.items()}
            self._columns[name] = (
                replace(first, codes=self._joined(values, -1))
                if isinstance(first, Labels)
                else self._joined(values, np.nan)
            )
        return self._columns[name]

    def tally(self, name: str) -> Tally:
        return Tally.of([(self.column(name), np.ones(self.n_rows))])

    def numbers(self, name: str, role: str) -> Array:
        """Every table must have these."""
        return np.concatenate([table.numbers(name, role) for table in self._tables])

    def check_not_merged(self, name: str) -> None:
        for table in having(name, self._tables):
            table.check_not_merged(name)


def members(table: Table) -> Sequence[Member]:
    """A plain table is its own only member."""
    return list(table.members.values()) if isinstance(table, Stack) else [member(table, "")]


def member(table: Table, key: str) -> Member:
    """A plain table serves for every key."""
    return table.members[key] if isinstance(table, Stack) else Member(table, slice(0, table.n_rows))


def members_with(name: str, table: Table) -> list[Member]:
    found = having(name, [one.table for one in members(table)])
    return [one for one in members(table) if one.table in found]
