"""The checks of options that several sinks share."""

import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import AfterValidator

from .base import OptionError, SinkContext, Unavailable


@contextmanager
def option(name: str) -> Iterator[None]:
    """A ValueError within it is the fault of this option."""
    try:
        yield
    except OptionError:
        raise
    except ValueError as error:
        raise OptionError(name, error) from None


def matching(pattern: str, problem: str) -> AfterValidator:
    """For text that must fit a pattern, once the spaces around it are dropped."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value.strip()):
            raise ValueError(problem)
        return value.strip()

    return AfterValidator(check)


def common_key(context: SinkContext, place: str) -> Sequence[str]:
    """The key fields, where all types are stored in one `place`, such as a table."""
    if len({frozenset(key) for key in context.keys.values()}) != 1:
        raise OptionError("types", f"the types of one {place} need the same key fields; use a target each")
    return next(iter(context.keys.values()))


def data_folder(url: str | None, path: str | None, context: SinkContext) -> Path | None:
    """None for a server. A relative path starts at the configuration, so every process finds one folder."""
    if (url is None) == (path is None):
        raise OptionError("url", "give either url, for a server, or path, for an embedded engine's folder")
    return ((context.folder or Path()) / Path(path).expanduser()).resolve() if path else None


def trust(ca_file: str | None, context: SinkContext) -> ssl.SSLContext:
    """It reads the file, so it is for a first connection. Raises `Unavailable`."""
    import httpx  # Every process imports this module, and few need that.

    file = ca_file and (context.folder or Path()) / Path(ca_file).expanduser()
    try:
        return ssl.create_default_context(cafile=file) if file else httpx.create_ssl_context()
    except OSError as error:
        raise Unavailable(f"ca_file: {file} cannot be read as PEM: {error.strerror}") from None
