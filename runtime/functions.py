"""Finds the function that a setting names."""

import inspect
import operator
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from .errors import describe, suggest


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
        place = place_of(error, module_name)
        raise ValueError(describe(f"importing {module_name} raised {named(error)}{place}")) from None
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


def named(error: BaseException, mask: Callable[[str], str] = str) -> str:
    message = ""
    with suppress(Exception):  # Its __str__ is the user's code too.
        message = mask(describe(str(error))) if str(error) else ""
    return type(error).__name__ + (message and f": {message}")


def place_of(error: BaseException, module: str) -> str:
    """The innermost line in the user's own package, rather than one in a library that it called."""
    package, place = module.partition(".")[0], ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if str(frame.f_globals.get("__name__")).partition(".")[0] == package:
            place = f" ({Path(frame.f_code.co_filename).name}, line {line}, in {frame.f_code.co_name})"
    return place
