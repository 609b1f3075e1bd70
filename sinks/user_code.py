"""Says how a user's transform or handler failed, without repeating the payload."""

import inspect
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import takewhile
from typing import Any

from ..runtime.errors import MAX_ERROR_CHARS
from ..runtime.functions import named, place_of
from ..schemas.events.event import Event
from .base import Failure, Retry

_MIN_MASKED_CHARS = 4  # Masking shorter values would shred the message.
_HEAD_CHARS = 16


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def name_of(function: Callable[..., Any]) -> str:
    source = function if hasattr(function, "__qualname__") else type(function)
    return f"{source.__module__}:{source.__qualname__}"


def failure_of(error: BaseException, reference: str, events: Sequence[Event]) -> Failure:
    """A `Failure` is the user's own answer, and stands. Anything else may pass, so it is retried."""
    if isinstance(error, Failure):
        return error
    place = place_of(error, reference.partition(":")[0])
    what = named(error, lambda message: _masked(message, events))
    return Retry(f"{reference}{place} raised {what}", code=type(error).__name__)


def _masked(message: str, events: Sequence[Event]) -> str:
    """Exceptions quote what they choke on, often cut short. So a value is known by its beginning."""
    for event in events:
        for value in _values(event):
            text = value[:MAX_ERROR_CHARS]
            for form in {" ".join(each.split()) for each in (text, repr(text)[1:-1])}:
                if len(form) >= _MIN_MASKED_CHARS and form[:_HEAD_CHARS] in message:
                    message = _without(form, message)
    return message


def _without(value: str, message: str) -> str:
    whole_word = r"(?!\w)" if len(value) <= _HEAD_CHARS else ""
    starts = [each.start() for each in re.finditer(re.escape(value[:_HEAD_CHARS]) + whole_word, message)]
    for start in reversed(starts):
        length = sum(takewhile(bool, map(operator.eq, value, message[start:])))
        message = f"{message[:start]}***{message[start + length :]}"
    return message


def _values(event: Event) -> Iterator[str]:
    try:
        ahead: list[Any] = [event.data]
    except RecursionError:  # So the user's code has not seen its values either.
        return
    while ahead:
        value = ahead.pop()
        if isinstance(value, dict | list):
            ahead += reversed(value.values() if isinstance(value, dict) else value)
        elif type(value) in (str, int, Decimal):
            yield str(value)
