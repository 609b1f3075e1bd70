"""Makes a target's sinks, with what only the source knows of its types."""

from collections.abc import Callable, Mapping

import psycopg

from ...outbox.capture.install import type_keys
from ...outbox.capture.layouts import Layouts
from ...outbox.relays.identity import require_source
from ...runtime import sharing
from ...runtime.errors import LanewayError, describe
from ...schemas.config import Config
from ...schemas.layout import Layout
from ...sinks.base import Sink, Unavailable
from ...sinks.registry import Keys, sink_factory


def sinks_of(
    config: Config, target: str, timeout: float | None = None, keys: Keys | None = None
) -> Callable[[], Sink]:
    """What makes unopened sinks, for a target that is no effect."""
    layouts = Layouts(config, config.target(target).types)

    def read() -> Mapping[str, Layout]:
        try:
            with sharing.connect(config.source_dsn, "source") as source:
                require_source(config, source, thorough=False)  # A copy's migrations must change nothing.
                return layouts.read(source)
        except (LanewayError, psycopg.Error) as error:
            raise Unavailable(f"the source's columns cannot be read: {describe(error)}") from None

    return sink_factory(config, target, type_keys(config) if keys is None else keys, timeout, read)
