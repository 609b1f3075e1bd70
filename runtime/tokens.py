"""SASL/OAUTHBEARER with tokens from the user's own function, which `oauth_cb` names."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import structlog

from .errors import LanewayError
from .functions import load_function, named

KEY = "oauth_cb"
#: The token, the time at which it expires, a principal and SASL extensions.
Token = tuple[str, float, str, dict[str, str]]
#: Later than any token expires in seconds since 1970, and earlier than any does in milliseconds.
_MILLISECONDS = 1e11
log = structlog.get_logger()


class NoToken(LanewayError):
    """Its provider may only be down, so this is an outage."""


def token_source(reference: str, folder: Path | None) -> Callable[[str], Token]:
    """Raises ValueError. What it returns raises `NoToken`."""
    if ":" not in reference:
        raise ValueError('write "module:function", as in "tokens:fetch" for tokens.py')
    function = load_function(reference.strip(), folder)

    def fetch(argument: str | None) -> Token:
        try:
            answer = function(argument or "")
        except Exception as error:
            problem = f"raised {named(error)}"
        else:
            match answer:
                case (str(token), int(expiry) | float(expiry), *more) if token and math.isfinite(expiry):
                    seconds = expiry / 1000 if expiry > _MILLISECONDS else float(expiry)
                    return token, seconds, more[0] if more else "", more[1] if more[1:] else {}
            problem = "must return the token, and the time at which it expires in seconds since 1970"
        # The client's own report of this leaves the cause out.
        log.warning("no Kafka token", reason=(reason := f"{reference} {problem}"))
        raise NoToken(reason)

    return fetch


def with_tokens(properties: Mapping[str, str], folder: Path | None) -> dict[str, Any]:
    """The properties as confluent-kafka takes them. Raises ValueError."""
    if KEY not in properties:
        return dict(properties)
    return {**properties, KEY: token_source(properties[KEY], folder)}
