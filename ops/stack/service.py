"""What a stack needs to know about one kind of server."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

import httpx

from .process import Command

HOST = "127.0.0.1"
FILES = Path(__file__).parent / "files"


@dataclass(frozen=True)
class Site:
    """One server's place in a stack."""

    directory: Path
    ports: Mapping[str, int]
    secret: str
    """A password that is random, URL-safe and as old as the data."""
    peer_env: Mapping[str, str]
    """The variables of the services named in `Service.needs`."""
    peers: Mapping[str, "Site"] = field(default_factory=dict)
    """The sites of those in `Service.peers` that the stack has."""

    @property
    def log(self) -> Path:
        return self.directory / "server.log"

    @property
    def address(self) -> str:
        return f"{HOST}:{self.ports['client']}"

    def render(self, template: str, **values: str) -> Path:
        """Write `files/<template>` into the directory, filling in $host, $<name>_port and `values`."""
        ports = {f"{name}_port": port for name, port in self.ports.items()}
        path = self.directory / template
        path.write_text(Template((FILES / template).read_text()).substitute(ports, host=HOST, **values))
        return path

    def override(self, file: str, settings: Mapping[str, object]) -> None:
        """Add to a file in which the last line for a setting wins."""
        with (self.directory / file).open("a") as lines:
            lines.writelines(f"{name}={value}\n" for name, value in settings.items())


def answers(url: str) -> bool:
    try:
        return httpx.get(url, timeout=4, trust_env=False).is_success
    except httpx.HTTPError:
        return False


class Service(ABC):
    ports: tuple[str, ...] = ("client",)
    needs: tuple[str, ...] = ()
    """They take requests before this one is launched, and are stopped after it."""
    peers: tuple[str, ...] = ()
    """It must know their ports, whether they run or not."""
    stop_signal: signal.Signals = signal.SIGTERM
    abort_signal: signal.Signals = signal.SIGKILL
    """The quickest end that leaves nothing outside the directory."""

    @abstractmethod
    def install(self) -> object:
        """Fetch the programs into the cache, unless they are there."""

    @abstractmethod
    def prepare(self, site: Site) -> Command:
        """Write the configuration, create the data if there is none, and say how to run the server."""

    @abstractmethod
    def ready(self, site: Site) -> bool:
        """Whether the server takes requests. Returns within a few seconds."""

    @abstractmethod
    def env(self, site: Site) -> dict[str, str]:
        """The variables that lead a client to the server."""

    def erase(self, directory: Path) -> None:  # noqa: B027
        """Delete whatever the stopped server keeps outside its directory."""
