"""Calls a target's `transform`, and holds its result to what every sink is promised of a payload."""

import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from ...schemas.events.event import Event, exact_encoder
from ..base import Reject
from ..nesting import data_of
from ..user_code import failure_of, is_async

MAX_DEPTH = 100


class Transform:
    def __init__(self, function: Callable[[Event], Any], name: str, max_bytes: int) -> None:
        if is_async(function):
            raise ValueError(f"{name} is async; a transform is a plain function")
        self._function, self._name, self._max_bytes = function, name, max_bytes

    def __call__(self, event: Event) -> bytes | None:
        """The new payload, or None if the record does not belong in the target. Raises `Failure`."""
        try:
            result = self._function(event)
        except BaseException as error:
            if isinstance(error, RecursionError):
                data_of(event)  # Raises if the payload is to blame.
            raise failure_of(error, self._name, [event]) from None
        if result is None:
            return None
        try:
            if not isinstance(result, Mapping):
                raise ValueError(f"a value of type {type(result).__name__}; return a dict, or None")
            payload = exact_encoder.encode(_plain({**result, **event.key}, "", 0))
            if len(payload) > self._max_bytes:
                raise ValueError(f"{len(payload)} bytes; return less, or raise max_event_bytes")
        except UnicodeError:
            raise self._refusal("text with a lone surrogate, which is not UTF-8") from None
        except ValueError as error:
            raise self._refusal(error) from None
        except BaseException as error:  # The user's own Mapping or list.
            raise failure_of(error, self._name, [event]) from None
        return payload

    def _refusal(self, problem: object) -> Reject:
        code = getattr(self._function, "__code__", None)
        line = f" (line {code.co_firstlineno})" if code else ""
        return Reject(f"{self._name}{line} returned {problem}", code="bad_transform")


def _plain(value: Any, field: str, depth: int) -> Any:
    """The encoder alone would write NaN as null, and bytes or a set as something that they are not."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        if "\0" in value:
            raise ValueError(f"U+0000 in the field '{field}'; many stores cannot hold it")
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float | Decimal):
        if not (math.isfinite(value) if isinstance(value, float) else value.is_finite()):
            raise ValueError(f"NaN or infinity in the field '{field}', which JSON cannot hold")
        return float(value) if isinstance(value, float) else value
    if depth == MAX_DEPTH:
        raise ValueError(f"more than {MAX_DEPTH} levels in the field '{field}'; does it hold itself?")
    if isinstance(value, list | tuple):
        if set(map(type, value)) == {float} and math.isfinite(sum(value)):  # A vector.
            return list(value)
        return [_plain(each, field, depth + 1) for each in value]
    if isinstance(value, Mapping):
        if not all(isinstance(name, str) and "\0" not in name for name in value):
            raise ValueError(f"a dict with a key that is not plain text{field and f' in {field!r}'}")
        return {
            str.__str__(name): _plain(each, field or name[:100], depth + 1) for name, each in value.items()
        }
    raise ValueError(
        f"a value of type {type(value).__name__} in the field '{field}', which is not JSON; convert it, "
        "as with str(), .isoformat() or .tolist()"
    )
