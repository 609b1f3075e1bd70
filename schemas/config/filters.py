"""The filter language: its syntax, and the tree that it is parsed into. `where` says what a tree means.

    either  = both { "or" both }
    both    = unary { "and" unary }
    unary   = "not" unary | "(" either ")" | test
    test    = "changed(" name ["?"] ")" | operand [ operator value | ["not"] "in" list | "is" ["not"] "null" ]
    operand = field ["?"] | "old(" field ["?"] ")"

In a payload, a value's spelling gives its kind. A column has a type, so there every value is a `Word`.
"""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

MAX_DEPTH = 32
_KEYWORD = r"(?ai:{})(?![\w$])".format
_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,4})?(?![\w.])"
_QUOTED = "{0}(?:[^{0}]|{0}{0})*+{0}".format
_TEXT = _QUOTED("'") + "|" + _QUOTED('"')
_NAME = rf"(?!{_KEYWORD('and|or|not|in|is|true|false|null')})[^\W\d]\w*+|(?!``(?!`)){_QUOTED('`')}"
_COLUMN = rf"[^\W\d][\w$]*+|{_QUOTED('`')}|" + _QUOTED('"')
_CONSTANTS = {"true": True, "false": False, "null": None}
_HINTS = {"&": "; write 'and'", "|": "; write 'or'", "!": "; write 'not'"}
Path = tuple[str, ...]
#: What `old(x)` and `changed(x)` put before x in its path. No field has an empty name.
OLD, CHANGED = ("", "old"), ("", "changed")


class Word(str):
    """A value that is read as the type of the field that it is compared with."""


class Test(NamedTuple):
    paths: tuple[Path, ...]
    """Several are compared as a row, in which the first difference decides."""
    op: str
    """`=`, `in`, or the sign of an order."""
    values: tuple[Any, ...]


class Not(NamedTuple):
    part: "Filter"


class Joined(NamedTuple):
    word: str
    """`and` or `or`."""
    parts: tuple["Filter", ...]


Filter = Test | Not | Joined


def is_null(path: Path) -> Test:
    return Test((path,), "=", (None,))


def conjuncts(tree: Filter) -> tuple[Filter, ...]:
    return tree.parts if isinstance(tree, Joined) and tree.word == "and" else (tree,)


def every(trees: Iterable[Filter]) -> Filter:
    parts = tuple(part for tree in trees for part in conjuncts(tree))
    return parts[0] if len(parts) == 1 else Joined("and", parts)


class Parser:
    """Raises ValueError, with the position."""

    def __init__(self, text: str, of_columns: bool = False) -> None:
        self._text, self._of_columns, self._at = text, of_columns, 0
        self.take("")
        self.fields: set[str] = set()
        """Those of the top level that it has read."""
        self.optional: set[str] = set()
        """Those of them that have a `?` somewhere, and so are expected to be absent at times."""
        self.olds: set[str] = set()
        self.changes: set[str] = set()
        """Those of them in `old()`, and in `changed()`."""

    def filter(self) -> Filter:
        tree = self._either(0)
        self.expect(r"\Z", "'and', 'or' or the end")
        return tree

    def take(self, pattern: str) -> str | None:
        if found := re.compile(rf"({pattern})\s*").match(self._text, self._at):
            self._at = found.end()
        return found[1] if found else None

    def expect(self, pattern: str, wanted: str) -> str:
        if (found := self.take(pattern)) is not None:
            return found
        at, char = self._at, self._text[self._at : self._at + 1]
        if char and self.take(rf"{_TEXT}|{_QUOTED('`')}|{_NUMBER}|[^\W\d]|!=|[=<>()\[\],.?]") is None:
            if char in "'\"`":
                raise _mistake(at, "this quote is never closed")
            if char in "-0123456789" and not self._of_columns:
                raise _mistake(at, "write a number such as -12.5, and put quotes around a date or a text")
            if char in _HINTS or not self._of_columns:
                raise _mistake(at, f"{char!a} has no meaning here{_HINTS.get(char, '')}")
        raise _mistake(at, f"expected {wanted}")

    def name(self) -> str:
        pattern, wanted = (_COLUMN, "a column's name") if self._of_columns else (_NAME, "a field's name")
        return _unquoted(self.expect(pattern, wanted))

    def value(self) -> Any:
        if self._of_columns:
            word = self.expect(rf"{_TEXT}|[\w.:@/-]++", "a value, in single quotes unless it is one word")
            return None if word.lower() == "null" else Word(_unquoted(word))
        if constant := self._keyword("|".join(_CONSTANTS)):
            return _CONSTANTS[constant.lower()]
        if number := self.take(_NUMBER):
            return Decimal(number)
        return _unquoted(self.expect(_TEXT, "a number, a text in quotes, true, false or null"))

    def _keyword(self, word: str) -> str | None:
        return self.take(_KEYWORD(word))

    def _either(self, depth: int) -> Filter:
        parts = [self._both(depth)]
        while self._keyword("or"):
            parts.append(self._both(depth))
        return parts[0] if len(parts) == 1 else Joined("or", tuple(parts))

    def _both(self, depth: int) -> Filter:
        parts = [self._unary(depth)]
        while self._keyword("and"):
            parts.append(self._unary(depth))
        return every(parts)

    def _unary(self, depth: int) -> Filter:
        at, opening = self._at, self.take(rf"\(|{_KEYWORD('not')}")
        if opening is None:
            return self._test()
        if depth == MAX_DEPTH:
            raise _mistake(at, f"brackets and 'not' nest at most {MAX_DEPTH} deep")
        if opening != "(":
            return Not(self._unary(depth + 1))
        tree = self._either(depth + 1)
        self.expect(r"\)", "'and', 'or' or ')'")
        return tree

    def _field(self) -> Path:
        path: Path = (self.name(),)
        while not self._of_columns and self.take(r"\."):
            path += (self.name(),)
        self.fields.add(path[0])
        if not self._of_columns and self.take(r"\?"):
            self.optional.add(path[0])
        return path

    def _test(self) -> Filter:
        """Only a bracket makes a function of a name, so fields can be called `old` and `changed`."""
        function = "" if self._of_columns else (self.take(r"(?ai:old|changed)\s*\(") or "").lower()
        at, path = self._at, self._field()
        if function:
            self.expect(r"\)", "')'")
        if function.startswith("changed"):
            if path[1:]:
                raise _mistake(at, f"changed() takes a whole field; write changed({path[0]})")
            self.changes.add(path[0])
            return Test(((*CHANGED, *path),), "=", (True,))
        if function:
            self.olds.add(path[0])
            path = (*OLD, *path)
        negated = self.take("!=|<>")
        if negated or self.take("==?"):
            test = Test((path,), "=", (self._operand(),))
        elif sign := self.take("[<>]=?"):
            at, test = self._at, Test((path,), sign, (self._operand(),))
            if not isinstance(test.values[0], str | Decimal):
                raise _mistake(at, "only numbers and texts have an order")
        elif self._keyword("is"):
            negated, test = self._keyword("not"), is_null(path)
            self.expect(_KEYWORD("null"), "'null'")
        elif negated := self._keyword("not"):
            self.expect(_KEYWORD("in"), "'in'")
            test = Test((path,), "in", self._list())
        elif self._keyword("in"):
            test = Test((path,), "in", self._list())
        else:
            ending = rf"(?={_KEYWORD('and|or')}|\)|\Z)"
            self.expect(ending, "one of = != < <= > >=, 'in', 'not in' or 'is null'")
            test = Test((path,), "=", (True,))
        return Not(test) if negated else test

    def _list(self) -> tuple[Any, ...]:
        closing = ")" if self.expect(r"[(\[]", "a list such as (1, 2)") == "(" else "]"
        values = [self._operand()]
        while self.take(","):
            values.append(self._operand())
        self.expect(re.escape(closing), f"',' or '{closing}'")
        return tuple(values)

    def _operand(self) -> Any:
        at, value = self._at, self.value()
        if value is None and self._of_columns:  # Most likely a script's variable that has no value.
            raise _mistake(at, "a column is not compared with null; write 'is null' or 'is not null'")
        return value


def _unquoted(text: str) -> str:
    quote = text[0]
    return text[1:-1].replace(quote * 2, quote) if quote in "'\"`" else text


def _mistake(position: int, problem: str) -> ValueError:
    return ValueError(f"at character {position + 1}: {problem}")
