"""What a filter means: for a payload as closures, which are never evaluated as Python, and for a row as SQL.

The logic has two values. SQL's third would make `not` surprising, and here a surprise deletes records.
For the same reason a field is compared only with a value: `status = paid` is an error, not an absent field.
"""

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from ..events.wire import key_text
from .filters import Filter, Joined, Not, Parser, Path, Test, Word

MAX_CHARS = 10_000
Matcher = Callable[[Mapping[str, Any]], bool]
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
#: Values of different kinds are never equal. To Python, True would be 1.
_KINDS = {int: "number", Decimal: "number", str: "text", bool: "boolean", type(None): "null"}


class Where:
    """A target's. Raises ValueError, with the position."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARS:
            problem = f"a filter has at most {MAX_CHARS} characters; use a transform"
            raise ValueError(f"at character {MAX_CHARS + 1}: {problem}")
        parser = Parser(text)
        self.tree = parser.filter()
        self.matches, self.fields, self.optional = matcher(self.tree), parser.fields, parser.optional
        self.olds, self.changes = parser.olds, parser.changes
        #: Whether it asks what happened. Its data must then have the paths `OLD` and `CHANGED`.
        self.of_changes = bool(self.olds or self.changes)


def matcher(tree: Filter) -> Matcher:
    """It takes exact numbers, and never raises."""
    if isinstance(tree, Not):
        opposite = matcher(tree.part)
        return lambda data: not opposite(data)
    if isinstance(tree, Joined):
        parts, join = [matcher(part) for part in tree.parts], all if tree.word == "and" else any
        return lambda data: join(part(data) for part in parts)
    path, value, order = tree.paths[0], tree.values[0], _ORDERS.get(tree.op)
    if isinstance(value, Word):
        if order:
            return lambda data: (sign := _sign(data, tree.paths, tree.values)) is not None and order(sign, 0)
        return lambda data: any(_sign(data, tree.paths, (word,)) == 0 for word in tree.values)
    if order:
        kind = _KINDS[type(value)]
        return lambda data: _KINDS.get(type(found := _at(data, path))) == kind and order(found, value)
    wanted = {(_KINDS[type(value)], value) for value in tree.values}
    return lambda data: type(found := _at(data, path)) in _KINDS and (_KINDS[type(found)], found) in wanted


def as_sql(tree: Filter, column: Callable[[str], str]) -> tuple[str, list[Any]]:
    """A filter of columns, and its parameters. It may give null for false, which `WHERE` takes alike."""
    if isinstance(tree, Not):
        text, values = as_sql(tree.part, column)
        if isinstance(tree.part, Test) and not values:  # As an index would spell it.
            return text.removesuffix("NULL") + "NOT NULL", []
        return f"(({text}) IS NOT TRUE)", values
    if isinstance(tree, Joined):
        parts = [as_sql(part, column) for part in tree.parts]
        joined = f" {tree.word} ".join(text for text, _ in parts) or "true"
        return f"({joined})", [value for _, values in parts for value in values]
    columns = ", ".join(column(name) for [name] in tree.paths)
    values = [str(value) if isinstance(value, Word) else value for value in tree.values]
    if values == [None]:
        return f"{columns} IS NULL", []
    if tree.op == "in":
        return f"{columns} = ANY (%s)", [values]
    return f"({columns}) {tree.op} ({', '.join(['%s'] * len(values))})", values


def _at(value: Any, path: Path) -> Any:
    for name in path:
        value = value.get(name) if type(value) is dict else None
    return value


def _sign(data: Mapping[str, Any], paths: tuple[Path, ...], words: tuple[str, ...]) -> int | None:
    """How the fields stand to the words: as numbers where both are, and else as text, by code point."""
    for path, word in zip(paths, words, strict=True):
        if (kind := _KINDS.get(type(found := _at(data, path)), "null")) == "null":
            return None
        sign = (key_text(found) > word) - (key_text(found) < word)
        if kind == "number":
            with suppress(InvalidOperation):
                sign = (found > Decimal(word)) - (found < Decimal(word))
        if sign:
            return sign
    return 0
