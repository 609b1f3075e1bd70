"""For sinks that write either to a server or to an engine inside the worker."""

from pathlib import Path

from .base import OptionError, SinkContext


def data_folder(url: str | None, path: str | None, context: SinkContext) -> Path | None:
    """None for a server. A relative path starts at the configuration, so every process finds one folder."""
    if (url is None) == (path is None):
        raise OptionError("url", "give either url, for a server, or path, for an embedded engine's folder")
    return ((context.folder or Path()) / Path(path).expanduser()).resolve() if path else None
