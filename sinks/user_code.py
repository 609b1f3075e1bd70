"""Loads a user's transform or handler, and says how it failed without repeating the payload."""

import inspect
import operator
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from importlib import import_module, invalidate_caches
from itertools import takewhile
from pathlib import Path
from typing import Any

from ..schemas.errors import MAX_ERROR_CHARS, describe, suggest
from ..schemas.event import Event
from .base import Failure, Retry

_MIN_MASKED_CHARS = 4  # Masking shorter values would shred the message.
_HEAD_CHARS = 16


def load_function(reference: str, folder: Path | None) -> Callable[..., Any]:
    """Import "module:function". Raises ValueError."""
    module_name, _, name = reference.partition(":")
    # Last in the path, so that a redis.py beside the configuration cannot replace a library.
    if folder is not None and str(folder) not in sys.path:
        sys.path.append(str(folder))
    invalidate_caches()
    try:
        module = import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            file = f"{module_name.replace('.', '/')}.py"
            raise ValueError(
                f"no module '{module_name}'; install it, or put {file} in the configuration's folder"
            ) from None
        place = _place(error, module_name)
        raise ValueError(describe(f"importing {module_name} raised {_named(error)}{place}")) from None
    try:
        function: Callable[..., Any] = operator.attrgetter(name)(module)
    except AttributeError:
        defined = [each for each, value in vars(module).items() if inspect.isfunction(value)]
        origin = getattr(module, "__file__", None) or module_name
        raise ValueError(describe(f"{origin} has no '{name}'; {suggest(name, defined)}")) from None
    check_function(function, reference)
    return function


def check_function(function: Any, name: str) -> None:
    if not callable(function):
        raise ValueError(f"{name} is a {type(function).__name__}, not a function")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError(f"{name} is a generator, so calling it does nothing; remove its yield")
    try:
        with suppress(ValueError):  # Some built-in functions have no signature.
            inspect.signature(function).bind(None)
    except TypeError:
        raise ValueError(f"{name} must take one argument") from None


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def name_of(function: Callable[..., Any]) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def failure_of(error: BaseException, reference: str, events: Sequence[Event]) -> Failure:
    """A `Failure` is the user's own answer, and stands. Anything else may pass, so it is retried."""
    if isinstance(error, Failure):
        return error
    place = _place(error, reference.partition(":")[0])
    return Retry(f"{reference}{place} raised {_named(error, events)}", code=type(error).__name__)


def _named(error: BaseException, events: Sequence[Event] = ()) -> str:
    message = ""
    with suppress(Exception):  # Its __str__ is the user's code too.
        message = _masked(describe(str(error)), events) if str(error) else ""
    return type(error).__name__ + (message and f": {message}")


def _place(error: BaseException, module: str) -> str:
    """The innermost line in the user's own package, rather than one in a library that it called."""
    package, place = module.partition(".")[0], ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if str(frame.f_globals.get("__name__")).partition(".")[0] == package:
            place = f" ({Path(frame.f_code.co_filename).name}, line {line}, in {frame.f_code.co_name})"
    return place


def _masked(message: str, events: Sequence[Event]) -> str:
    """Exceptions quote what they choke on, often cut short. So a value is known by its beginning."""
    for event in events:
        for value in _values(event.data):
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


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _values(each)
    elif type(value) in (str, int, Decimal):
        yield str(value)
