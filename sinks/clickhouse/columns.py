"""A batch's values for one ClickHouse column, judged together at a fraction of the cost of one by one.

Only the usual types and spellings are known here. Nothing is refused: what does not pass goes to the
converters of `values.py`, which accept all that passes here.
"""

import re
from datetime import datetime
from decimal import Context, Decimal
from itertools import repeat
from typing import Any

from .values import INTEGER, integer_bounds

_WRAPPERS = re.compile(r"^(LowCardinality\()?(Nullable\()?")
_DECIMALS = bytes.maketrans(b"123456789", b"0" * 9)
_HEXADECIMALS = bytes.maketrans(b"123456789abcdef", b"0" * 15)
_UUID = b"00000000-0000-0000-0000-000000000000\n"


def usual_values(declared: str, values: list[Any]) -> list[Any] | None:
    """What to send for these values, which is the same list if none changes. None if any is unusual."""
    name, _, details = _WRAPPERS.sub("", declared).rstrip(")").partition("(")
    given = [value for value in values if value is not None] if "Nullable(" in declared else values
    kinds = set(map(type, given))
    if kinds == {str}:
        if name == "UUID":
            usual = _shapes(given, _HEXADECIMALS) == _UUID * len(given)
        elif name in ("DateTime", "DateTime64"):
            usual = _are_moments(given, int(details.partition(",")[0]) if name == "DateTime64" else 0)
        else:
            usual = name == "String"
        return values if usual else None
    if kinds == {int} and INTEGER.fullmatch(name):
        lowest, end = integer_bounds(name)
        return values if lowest <= min(given) and max(given) < end else None
    if kinds == {Decimal} and name == "Decimal" and len(given) == len(values):
        return _scaled(values, *map(int, details.split(",")))
    return None


def _shapes(texts: list[str], digits: bytes) -> bytes:
    """A line for each text, with zeros for its digits."""
    return "\n".join([*texts, ""]).encode().translate(digits)


def _are_moments(texts: list[str], digits: int) -> bool:
    """In UTC as a captured row has it, and in a century that every type holds."""
    fraction = rb"(\.0{1,%d})?" % digits if digits else b""
    usual = re.compile(rb"0000-00-00T00:00:00%b(Z|\+00:00)" % fraction).fullmatch
    shapes = _shapes(texts, _DECIMALS).split(b"\n")[:-1]
    whole = "".join(texts)
    try:
        return (
            len(shapes) == len(texts)
            and all(map(usual, set(shapes)))
            and whole.count("+") == whole.count("+00:00")
            and "T24" not in whole
            and "20" < min(texts) <= max(texts) < "21"
            and all(map(datetime.fromisoformat, texts))
        )
    except ValueError:
        return False


def _scaled(numbers: list[Decimal], precision: int, scale: int) -> list[Decimal] | None:
    try:  # It raises for a number that needs more digits than the context has.
        scaled = list(map(Context(prec=precision).quantize, numbers, repeat(Decimal(f"1e-{scale}"))))
    except ArithmeticError:
        return None
    return scaled if scaled == numbers else None
