"""The `where` filter of a target. It is parsed into closures, and never evaluated as Python.

    either  = both { "or" both }
    both    = unary { "and" unary }
    unary   = "not" unary | "(" either ")" | test
    test    = field ["?"] [ operator value | ["not"] "in" list | "is" ["not"] "null" ]

The logic has two values. SQL's third would make `not` surprising, and here a surprise deletes records.
For the same reason a field is compared only with a value: `status = paid` is an error, not an absent field.
"""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn

MAX_CHARS, MAX_DEPTH = 10_000, 32
Test = Callable[[Mapping[str, Any]], bool]

_TOKEN = re.compile(
    r"""(?P<space>\s+)
      | (?P<number>-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,4})?(?![\w.]))
      | (?P<word>[^\W\d]\w*)
      | (?P<text>'(?:[^']|'')*+'|"(?:[^"]|"")*+")
      | (?P<name>`(?:[^`]|``)++`)
      | (?P<sign><=|>=|<>|!=|==|[=<>()\[\],.?])""",
    re.VERBOSE,
)
_CONSTANTS = {"true": True, "false": False, "null": None}
_KEYWORDS = {"and", "or", "not", "in", "is", *_CONSTANTS}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
#: Values of different kinds are never equal. To Python, True would be 1.
_KINDS = {int: "number", Decimal: "number", str: "text", bool: "boolean", type(None): "null"}
_HINTS = {"&": "; write 'and'", "|": "; write 'or'", "!": "; write 'not'"}


class _Token(NamedTuple):
    kind: str
    """A keyword or a sign is its own kind."""
    value: Any
    position: int


def _fail(position: int, problem: str) -> NoReturn:
    raise ValueError(f"at character {position + 1}: {problem}")


def _tokens(text: str) -> Iterator[_Token]:
    position = 0
    while position < len(text):
        if (match := _TOKEN.match(text, position)) is None:
            char = text[position]
            if char in "'\"`":
                _fail(position, "this quote is never closed")
            if char in "-0123456789":
                _fail(position, "write a number such as -12.5, and put quotes around a date or a text")
            _fail(position, f"{char!a} has no meaning here{_HINTS.get(char, '')}")
        found = match[0]
        match match.lastgroup:
            case "number":
                yield _Token("value", Decimal(found), position)
            case "word" if found.lower() in _KEYWORDS:
                yield _Token(found.lower(), None, position)
            case "word":
                yield _Token("name", found, position)
            case "text" | "name" as kind:
                inner = found[1:-1].replace(found[0] * 2, found[0])
                yield _Token("value" if kind == "text" else "name", inner, position)
            case "sign":
                yield _Token(found, None, position)
        position = match.end()
    yield _Token("end", None, position)


class Where:
    """Raises ValueError, with the position. `matches` takes exact numbers, and never raises."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARS:
            _fail(MAX_CHARS, f"a filter has at most {MAX_CHARS} characters; use a transform")
        self.fields: set[str] = set()
        """Those of the payload's top level that it reads."""
        self.optional: set[str] = set()
        """Those of them that have a `?` somewhere, and so are expected to be absent at times."""
        self._ahead = list(_tokens(text))[::-1]
        self.matches: Test = self._either(0)
        self._expect("end", "'and', 'or' or the end")

    def _take(self, *kinds: str) -> _Token | None:
        return self._ahead.pop() if self._ahead[-1].kind in kinds else None

    def _expect(self, kind: str, wanted: str) -> Any:
        token = self._take(kind) or _fail(self._ahead[-1].position, f"expected {wanted}")
        return token.value

    def _either(self, depth: int) -> Test:
        tests = [self._both(depth)]
        while self._take("or"):
            tests.append(self._both(depth))
        return tests[0] if len(tests) == 1 else lambda data: any(test(data) for test in tests)

    def _both(self, depth: int) -> Test:
        tests = [self._unary(depth)]
        while self._take("and"):
            tests.append(self._unary(depth))
        return tests[0] if len(tests) == 1 else lambda data: all(test(data) for test in tests)

    def _unary(self, depth: int) -> Test:
        if (token := self._take("not", "(")) is None:
            return self._test()
        if depth == MAX_DEPTH:
            _fail(token.position, f"brackets and 'not' nest at most {MAX_DEPTH} deep")
        if token.kind == "not":
            return _negated(self._unary(depth + 1))
        test = self._either(depth + 1)
        self._expect(")", "'and', 'or' or ')'")
        return test

    def _test(self) -> Test:
        path = [self._expect("name", "a field's name")]
        while self._take("."):
            path.append(self._expect("name", "a field's name"))
        self.fields.add(path[0])
        if self._take("?"):
            self.optional.add(path[0])
        if token := self._take(*_ORDERS):
            position, value = self._ahead[-1].position, self._value()
            if not isinstance(value, str | Decimal):
                _fail(position, "only numbers and texts have an order")
            return _ordered(path, _ORDERS[token.kind], value)
        if self._take("=", "=="):
            return _among(path, [self._value()])
        if self._take("!=", "<>"):
            return _negated(_among(path, [self._value()]))
        if self._take("is"):
            negated = self._take("not")
            self._expect("null", "'null'")
            test = _among(path, [None])
        elif (negated := self._take("not")) or self._ahead[-1].kind == "in":
            self._expect("in", "'in'")
            test = _among(path, self._list())
        elif self._ahead[-1].kind in ("and", "or", ")", "end"):
            test = _among(path, [True])
        else:
            _fail(self._ahead[-1].position, "expected one of = != < <= > >=, 'in', 'not in' or 'is null'")
        return _negated(test) if negated else test

    def _list(self) -> list[Any]:
        opening = self._take("(", "[") or _fail(self._ahead[-1].position, "expected a list such as (1, 2)")
        closing = ")" if opening.kind == "(" else "]"
        values = [self._value()]
        while self._take(","):
            values.append(self._value())
        self._expect(closing, f"',' or '{closing}'")
        return values

    def _value(self) -> Any:
        if token := self._take(*_CONSTANTS):
            return _CONSTANTS[token.kind]
        return self._expect("value", "a number, a text in quotes, true, false or null")


def _at(value: Any, path: list[str]) -> Any:
    for name in path:
        value = value.get(name) if type(value) is dict else None
    return value


def _negated(test: Test) -> Test:
    return lambda data: not test(data)


def _among(path: list[str], values: list[Any]) -> Test:
    wanted = {(_KINDS[type(value)], value) for value in values}

    def test(data: Mapping[str, Any]) -> bool:
        found = _at(data, path)
        kind = _KINDS.get(type(found))
        return kind is not None and (kind, found) in wanted

    return test


def _ordered(path: list[str], compare: Callable[[Any, Any], bool], value: str | Decimal) -> Test:
    kind = _KINDS[type(value)]
    return lambda data: _KINDS.get(type(found := _at(data, path))) == kind and compare(found, value)
