"""Logging: plain lines in a command, JSON lines in a service that has no terminal, and never a secret."""

import logging
import sys
from typing import Any

import structlog

from .errors import printable, redact


def _redacted(_: Any, __: str, entry: structlog.typing.EventDict) -> structlog.typing.EventDict:
    return {key: redact(value) if isinstance(value, str) else value for key, value in entry.items()}


def _plain(_: Any, __: str, entry: structlog.typing.EventDict) -> str:
    details = [f"{key}: {it}" for key, it in entry.items() if key not in ("level", "event", "timestamp")]
    return printable("; ".join([f"{entry['level']}: {entry['event']}", *details]))


def configure_logging(level: int = logging.INFO, plain: bool = False) -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        _redacted,
    ]
    service = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    renderer: structlog.typing.Processor = _plain if plain else service
    structlog.configure(
        processors=[*shared, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    # It repeats each failed connection many times a second. Every part reports the outage itself.
    logging.getLogger("laneway.librdkafka").setLevel(logging.CRITICAL)
