"""What the clients need of a deployment's configuration, which lies a floor above them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from .errors import ConfigError


class ClientSettings(Protocol):
    name: str
    max_event_bytes: int

    @property
    def kafka(self) -> Mapping[str, str]: ...

    @property
    def folder(self) -> Path: ...

    def error(self, key: str, problem: object) -> ConfigError: ...
